from typing import Any

import click

from circle_rewrite.cli.options import file_options, given
from circle_rewrite.cli.running import pipeline_options, run_models
from circle_rewrite.cli.sections import SectionedCommand


@click.command(cls=SectionedCommand)
@pipeline_options
@file_options
def command(**flags: Any) -> None:
    """Make models fit their device and run faster.

    Results stay the same, unless an option trades accuracy. With several inputs, a folder, or an
    OUT that ends in a slash, OUT is a folder.
    """
    run_models(**given(flags))
