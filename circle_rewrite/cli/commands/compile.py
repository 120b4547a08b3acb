from typing import Any

import click

from circle_rewrite.cli.options import given
from circle_rewrite.cli.running import pipeline_options, run_models
from circle_rewrite.cli.sections import SectionedCommand
from circle_rewrite.pipeline.compile_options import CompileOptions


@click.command(cls=SectionedCommand)
@pipeline_options
def command(**flags: Any) -> None:
    """Write a model as plain C that needs no interpreter.

    Its results are TFLite Micro's. OUT is a .c file, and its header is written beside it. With
    several inputs, a folder, or an OUT that ends in a slash, OUT is a folder.
    """
    run_models(kind=CompileOptions, **given(flags))
