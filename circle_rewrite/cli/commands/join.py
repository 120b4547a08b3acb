from functools import partial
from pathlib import Path
from typing import Any

import click

from circle_rewrite.cli.options import file_options, given
from circle_rewrite.cli.running import model_options, run_models
from circle_rewrite.cli.sections import SectionedCommand
from circle_rewrite.pipeline.join import options_for, rewrite_joined

_FILE = click.Path(path_type=Path, readable=False, dir_okay=False)


@click.command(cls=SectionedCommand)
@click.argument("first", metavar="A", type=_FILE)
@click.argument("second", metavar="B", type=_FILE)
@click.option("-o", "--output", metavar="OUT", required=True, help="A model, or a .c file.")
@click.option(
    "--connect",
    multiple=True,
    metavar="OUTPUT=INPUT",
    help="Feed this output of A to this input of B. Repeatable. Default: all, in order.",
)
@model_options
@file_options
def command(first: Path, second: Path, output: str, connect: tuple[str, ...], **flags: Any) -> None:
    """Make one model of two, and optimize it.

    The outputs of A feed the inputs of B. What is not connected stays an input or an output.
    """
    if not Path(output).name or output.endswith("/") or Path(output).is_dir():
        raise click.BadParameter("it has to name a file", param_hint="-o")
    pairs = [(name, port) for name, _, port in (word.rpartition("=") for word in connect)]
    if not all(map(all, pairs)):
        raise click.BadParameter("it is not of the form OUTPUT=INPUT", param_hint="--connect")
    rewrite = partial(rewrite_joined, second, pairs)
    run_models([first], output, kind=options_for(output), rewrite=rewrite, **given(flags))
