import json

import click

from circle_rewrite.cli.terminal import EXIT_FAILED, say
from circle_rewrite.queries.diff import diff


@click.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option("--target", metavar="T", help="Give RAM and cost for it. Default: LiteRT here.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(first: str, second: str, target: str | None, as_json: bool) -> None:
    """Show what differs between two models.

    It compares their interfaces, layers, options, scales and weights.
    The exit status is 0 if nothing does, 1 if something does, and 2 if a file is unusable.
    """
    found = diff(first, second, target=target)
    if as_json:
        click.echo(json.dumps(found.as_json(), indent=2))
    else:
        for line in found.lines():
            say(line)
    if found:
        raise SystemExit(EXIT_FAILED)
