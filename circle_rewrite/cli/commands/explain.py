from typing import Any

import click

from circle_rewrite.cli.options import budget_options, given, pass_options
from circle_rewrite.cli.terminal import say
from circle_rewrite.formats import load
from circle_rewrite.queries.explaining import explain


@click.command()
@click.argument("model")
@click.option(
    "--pass", "pass_name", required=True, metavar="NAME", help="Your own --rules are user_rules."
)
@pass_options
@budget_options
def command(model: str, pass_name: str, **flags: Any) -> None:
    """Say why a pass leaves the nodes that it nearly matches.

    The options are those of optimize.
    """
    misses = explain(load(model), pass_name, **given(flags))
    for miss in misses:
        place = f"subgraph {miss.subgraph}: " if miss.subgraph else ""
        say(f"{place}{miss.kind} {miss.node!r}: {miss.reason} ({miss.rule})")
    say(f"{pass_name}: {len(misses)} near miss{'' if len(misses) == 1 else 'es'}")
