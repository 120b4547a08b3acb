"""The instructions, flash and RAM of generated C on QEMU, against the originals on CMSIS-NN.

    python benchmarks/compiled_cortex_m.py MICRO --target cortex-m4

It takes the models of the folder's manifest, whose counts are those of CMSIS-NN, and stops at one
whose outputs differ from the original's on TFLite Micro. The portable C of `tflm` runs on the M4.
"""

import csv
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import click
import numpy as np

import circle_rewrite as cr
from circle_rewrite.codegen import Program
from circle_rewrite.codegen.qemu import (
    CORTEX_M4,
    CORTEX_M55,
    Board,
    Measurement,
    measure,
    noise_for,
)
from circle_rewrite.runtime import Micro

_TARGETS = {
    "cortex-m4": (CORTEX_M4, "m4_instructions"),
    "cortex-m55": (CORTEX_M55, "m55_instructions"),
    "tflm": (CORTEX_M4, "m4_instructions"),
}
_SECONDS = 3600
_COLUMNS = (
    "times fewer",
    "flash / file",
    "RAM and stack / before",
    "instructions estimated",
    "flash estimated",
)


def compiled_and_measured(path: Path, target: str, board: Board) -> tuple[Program, Measurement]:
    with TemporaryDirectory() as folder:
        result = cr.compile(path, Path(folder, "net.c"), target=target)
    if result.failures or not (program := result.program):
        raise click.ClickException(f"{path.name}: {result.failures[0]}")
    inputs = noise_for(program)
    found, (expected,) = (
        measure(program, board, inputs, _SECONDS),
        Micro(_SECONDS).outputs(path.read_bytes(), [inputs]),
    )
    if not all(map(np.array_equal, found.outputs, expected)):
        raise click.ClickException(f"{path.name}: the outputs differ")
    return program, found


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--target", type=click.Choice(list(_TARGETS)), required=True)
def main(models: Path, target: str) -> None:
    board, column = _TARGETS[target]
    click.echo(f"| model | instructions | stack | {' | '.join(_COLUMNS)} |")
    click.echo("|---|" + "--:|" * (2 + len(_COLUMNS)))
    ratios: dict[str, list[float]] = {title: [] for title in _COLUMNS}
    for row in csv.DictReader((models / "manifest.tsv").read_text().splitlines(), delimiter="\t"):
        path = models / row["file"]
        program, found = compiled_and_measured(path, target, board)
        own = (
            int(row[column]) / found.instructions,
            found.flash / path.stat().st_size,
            (program.ram + found.stack) / int(row["ram_bytes"]),
            program.instructions / found.instructions,
            program.flash / found.flash,
        )
        for title, ratio in zip(_COLUMNS, own, strict=True):
            if row["kind"] == "image" or not title.startswith("RAM"):
                ratios[title].append(ratio)
        cells = " | ".join(f"{ratio:.3f}" for ratio in own)
        click.echo(f"| {path.stem} | {found.instructions:,} | {found.stack} | {cells} |")
    click.echo("\nRAM is summed up for the image models.")
    for title, each in ratios.items():
        means = f"geometric mean {geometric_mean(each):.3f}, median {median(each):.3f}"
        click.echo(f"{title}: {means}, from {min(each):.3f} to {max(each):.3f}")


if __name__ == "__main__":
    main()
