"""What LiteRT's GPU accelerator leaves on the CPU, before and after `optimize --target gpu`.

    python benchmarks/gpu.py MODELS [PREFIX...]
    python benchmarks/gpu.py MODELS [PREFIX...] --results

With `--results` it runs each float model there instead: as it came, after a default run, and after
`--target gpu`, against the original on LiteRT's builtin kernels.

It needs a GPU or a software driver: see `docs/accelerators.md`.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from circle_rewrite import Model, load, optimize, optimize_file
from circle_rewrite.formats import to_bytes
from circle_rewrite.runtime import Gpu, RunError
from tests.gpu.accelerator import expected, is_right


def on_cpu(path: Path) -> tuple[str, str]:
    try:
        count, refusals = Gpu().placement(str(path))
    except RunError as error:
        return "does not load", str(error)
    return f"{count} of {sum(map(len, load(path).graphs))}", refusals


def main_graph(model: Model) -> bytes:
    """Without signatures, both runtimes number the inputs and outputs alike."""
    model.signatures = []
    return to_bytes(model)


def results(path: Path) -> list[str]:
    try:
        data = expected(main_graph(load(path)))
    except (RuntimeError, ValueError):
        return ["LiteRT does not run it"]
    original, plain, lowered = (load(path) for _ in range(3))
    optimize(plain)
    optimize(lowered, target="gpu")
    return [
        "right" if is_right(main_graph(m), *data) else "wrong" for m in (original, plain, lowered)
    ]


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("prefixes", nargs=-1)
@click.option("--results", "compares", is_flag=True, help="Compare results, not placements.")
def main(models: Path, prefixes: tuple[str, ...], compares: bool) -> None:
    if not Gpu().is_available():
        raise click.ClickException("the accelerator finds no GPU")
    sources = [p for p in sorted(models.glob("*.tflite")) if p.name.startswith(prefixes or "")]
    if compares:
        os.environ["GALLIVM_PERF"] = ""  # Models this large are worth optimized shaders.
        click.echo("| model | original | default | `--target gpu` |\n|---|---|---|---|")
        for source in sources:
            if not any(value.quantization for value in load(source).main.values()):
                click.echo(f"| {source.stem} | {' | '.join(results(source))} |")
        return
    click.echo("| model | on the CPU before | after | `check` | refused |\n|---|--:|--:|--:|---|")
    for source in sources:
        with TemporaryDirectory() as folder:
            result = optimize_file(source, written := Path(folder, "m.tflite"), target="gpu")
            (before, _), (after, refusals) = on_cpu(source), on_cpu(written)
        click.echo(f"| {source.stem} | {before} | {after} | {len(result.blockers)} | {refusals} |")


if __name__ == "__main__":
    main()
