import click

from circle_rewrite.cli.terminal import say
from circle_rewrite.formats import load
from circle_rewrite.queries.explaining import explain


@click.command()
@click.argument("model")
@click.option("--pass", "pass_name", required=True, metavar="NAME", help="The pass to ask about.")
@click.option(
    "--rules", multiple=True, metavar="FILE.py", help="Your own rules: the pass user_rules."
)
def command(model: str, pass_name: str, rules: tuple[str, ...]) -> None:
    """Say why a pass leaves the nodes that it nearly matches."""
    misses = explain(load(model), pass_name, rules=rules)
    for miss in misses:
        place = f"subgraph {miss.subgraph}: " if miss.subgraph else ""
        say(f"{place}{miss.kind} {miss.node!r}: {miss.reason} ({miss.rule})")
    say(f"{pass_name}: {len(misses)} near miss{'' if len(misses) == 1 else 'es'}")
