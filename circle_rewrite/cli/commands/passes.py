import click

from circle_rewrite.cli.terminal import show_table
from circle_rewrite.passes import all_passes


@click.command()
def command() -> None:
    """List the passes, and which of them are on by default."""
    rows = []
    for name, each in sorted(all_passes().items()):
        marks = "".join(f" [{mark}]" for mark in each.marks)
        rows.append((name, "on" if each.default else "off", each.summary + marks))
    show_table(["pass", "default", "what it does"], rows)
