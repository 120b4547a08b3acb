"""Which models of a folder run on TFLite Micro, how exactly and in how large an arena.

    python benchmarks/tflm.py FOLDER [NAME_PREFIX...]

Each model is optimized with `--target tflm`. The error is the largest difference from the
original, as a share of an output's range. Arenas are the runtime's own figures.
"""

from collections import Counter
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click

from circle_rewrite import optimize_file
from circle_rewrite.runtime import LiteRT
from circle_rewrite.targets import blockers, load_target
from circle_rewrite.targets.micro import measured_arena
from circle_rewrite.verification.on_target import RUNTIME_TOLERANCE, device_for
from circle_rewrite.verification.subject import Subject

TARGET = load_target("tflm")


class Row(NamedTuple):
    arena_before: int | None
    """None if the original does not run."""
    arena_after: int | None = None
    error: float | None = None
    bound: float | None = None
    """The tolerance that the passes state, if they changed numerics."""
    outcome: str = "blocked"
    detail: str = ""


def measure(path: Path, output: Path, timeout: float) -> Row:
    original = Subject.of(path, LiteRT(timeout))
    runs_before = path.suffix == ".tflite" and not blockers(original.model, TARGET)
    before = measured_arena(path) if runs_before else None
    result = optimize_file(path, output, target="tflm")
    if result.failures:
        return Row(before, detail=result.failures[0])
    if isinstance(device := device_for(TARGET, timeout, None), str):
        raise click.ClickException(f"it cannot run on {device}")
    verification = device.compare(TARGET, original, output, result.tolerance)
    outcome, error = verification.status, verification.error
    if verification.passed and error and error > max(result.tolerance or 0, RUNTIME_TOLERANCE):
        outcome = "within the spread of LiteRT's kernels"
    detail = "" if verification.passed else verification.message
    return Row(before, measured_arena(output), error, result.tolerance, outcome, detail)


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("prefixes", nargs=-1)
@click.option("--timeout", default=900.0, help="Seconds for each run of a runtime.")
def main(models: Path, prefixes: tuple[str, ...], timeout: float) -> None:
    click.echo("| model | arena before | arena after | error | stated bound | outcome |")
    click.echo("|---|--:|--:|--:|--:|---|")
    rows = []
    for path in sorted(models.iterdir()):
        if path.suffix in (".tflite", ".circle") and path.name.startswith(prefixes or ""):
            with TemporaryDirectory() as scratch:
                rows.append(row := measure(path, Path(scratch, "out.tflite"), timeout))
            cells = [
                path.stem,
                *(f"{size:,}" if size else "" for size in (row.arena_before, row.arena_after)),
                *("" if share is None else f"{share:.2g}" for share in (row.error, row.bound)),
                f"{row.outcome}: {row.detail:.150}" if row.detail else row.outcome,
            ]
            click.echo(f"| {' | '.join(cells)} |")
    outcomes = ", ".join(f"{n} {text}" for text, n in Counter(r.outcome for r in rows).items())
    before = sum(row.arena_before is not None for row in rows)
    click.echo(f"\nOf {len(rows)} models, {before} ran before. Now: {outcomes}.")
    if ratios := [r.arena_after / r.arena_before for r in rows if r.arena_before and r.arena_after]:
        mean = geometric_mean(ratios)
        click.echo(f"Arena after / before: geometric mean {mean:.3f}, highest {max(ratios):.3f}.")


if __name__ == "__main__":
    main()
