"""What LiteRT's GPU accelerator leaves on the CPU, before and after `optimize --target gpu`.

    python benchmarks/gpu.py MODELS [PREFIX...]

It needs a GPU or a software driver: see `docs/accelerators.md`.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from circle_rewrite import load, optimize_file
from circle_rewrite.runtime import Gpu, RunError


def on_cpu(path: Path) -> tuple[str, str]:
    try:
        count, refusals = Gpu().placement(str(path))
    except RunError as error:
        return "does not load", str(error)
    return f"{count} of {sum(map(len, load(path).graphs))}", refusals


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("prefixes", nargs=-1)
def main(models: Path, prefixes: tuple[str, ...]) -> None:
    if not Gpu().is_available():
        raise click.ClickException("the accelerator finds no GPU")
    click.echo("| model | on the CPU before | after | `check` | refused |\n|---|--:|--:|--:|---|")
    for source in sorted(models.glob("*.tflite")):
        if source.name.startswith(prefixes or ""):
            with TemporaryDirectory() as folder:
                result = optimize_file(source, written := Path(folder, "m.tflite"), target="gpu")
                (before, _), (after, refusals) = on_cpu(source), on_cpu(written)
            click.echo(
                f"| {source.stem} | {before} | {after} | {len(result.blockers)} | {refusals} |"
            )


if __name__ == "__main__":
    main()
