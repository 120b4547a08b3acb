from typing import Any

import click

from circle_rewrite.cli.options import given
from circle_rewrite.cli.running import pipeline_options, run_models


@click.command()
@pipeline_options
@click.option(
    "--allow-partial", is_flag=True, help="Write it even if the target cannot run it all."
)
@click.option("--c-array", metavar="FILE.cc", help="Also write it as a C array, with a header.")
def command(**flags: Any) -> None:
    """Make models fit their device and run faster, with the same results.

    With several inputs, a folder, or an OUT that ends in a slash, OUT is a folder.
    """
    run_models(**given(flags))
