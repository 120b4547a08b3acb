from pathlib import Path

import click

from circle_rewrite.cli.summary import show_result
from circle_rewrite.cli.terminal import EXIT_FAILED, complain
from circle_rewrite.options import Options
from circle_rewrite.pipeline import rewrite_file


@click.command()
@click.argument("source", type=click.Path(path_type=Path))
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path))
@click.option("--passes")
@click.option("--enable", default="")
@click.option("--disable", default="")
@click.option("--verify", is_flag=True)
def command(
    source: Path, output: Path, passes: str | None, enable: str, disable: str, verify: bool
) -> None:
    """Rewrite a model."""
    result = rewrite_file(
        source, output, Options(passes=passes, enable=enable, disable=disable, verify=verify)
    )
    show_result(result)
    if result.failure:
        complain(f"{source}: {result.failure}")
        raise SystemExit(EXIT_FAILED)
