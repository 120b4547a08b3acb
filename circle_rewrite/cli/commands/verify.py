from typing import Any

import click

from circle_rewrite.cli.options import given, scaling_options
from circle_rewrite.cli.terminal import EXIT_FAILED, complain, say
from circle_rewrite.verification.verifier import verify


@click.command()
@click.argument("original", metavar="A")
@click.argument("candidate", metavar="B")
@click.option("--verify-data", "data", metavar="SAMPLES", help="Also feed these samples.")
@scaling_options
@click.option("--tolerance", type=float, help="Accept this share of each output's range.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For each run of the interpreter.")
def command(original: str, candidate: str, **flags: Any) -> None:
    """Check that model B gives the results of model A.

    The exit status is 0 only if that was shown, so it is 1 for a model that cannot be run.
    """
    verification = verify(original, candidate, **given(flags))
    say(f"verification: {verification}")
    if not verification.passed:
        complain(f"{candidate}: {verification}")
        raise SystemExit(EXIT_FAILED)
