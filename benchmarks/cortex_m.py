"""Instructions, RAM and outputs on real firmware, before and after `optimize --target T`.

    python benchmarks/cortex_m.py MODELS --target cortex-m55 --runner COMMAND [--random COUNT]

The runner's ticks have to be instructions. `--random` also puts that many random int8 graphs
through the firmware, and holds them to the reference kernels.
"""

import csv
from collections import Counter
from itertools import count, islice
from pathlib import Path
from statistics import geometric_mean, median

import click

from circle_rewrite import load, optimize, profile
from circle_rewrite.evaluation.entries import Entry
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Model
from circle_rewrite.runtime import InterpreterDied, Micro, RunError, Series, Tensors
from circle_rewrite.runtime.runner import Runner
from circle_rewrite.verification.inputs import DATA_STYLES, SIGNED_STYLES, draw
from tests.random_graphs.generator import random_model


def calls_for(model: Model) -> list[Tensors]:
    entry = Entry(None, dict(enumerate(model.main.inputs)), {})
    return [draw(entry, style, seed=0).calls[0] for style in (DATA_STYLES[0], SIGNED_STYLES[0])]


def are_identical(first: list[Tensors], second: list[Tensors]) -> bool:
    pairs = zip(first, second, strict=True)
    return all(a[key].tobytes() == b[key].tobytes() for a, b in pairs for key in a)


def measure(path: Path, target: str, runner: Runner) -> tuple[float, bool]:
    original, model = load(path), load(path)
    optimize(model, target=target)
    calls, models = calls_for(original), (original, model)
    (wanted, before), (got, after) = (runner.measure(to_bytes(each), calls) for each in models)
    if not (is_right := are_identical(wanted, got)):
        # The firmware may be wrong on the original.
        is_right = are_identical(Micro().run(to_bytes(original), [Series(None, calls)])[0], got)
    estimates = [profile(each, target, compiled=False) for each in models]
    errors = [
        max(
            (
                e[key] / getattr(m, field) - 1
                for e, m in zip(estimates, (before, after), strict=True)
            ),
            key=abs,
        )
        for key, field in (("instructions", "ticks"), ("ram_bytes", "arena_bytes"))
    ]
    cells = [
        path.stem,
        f"{before.ticks:,}",
        f"{before.ticks / after.ticks:.3f}x",
        f"{after.arena_bytes / before.arena_bytes:.1%}",
        f"{estimates[1]['flash_bytes'] / estimates[0]['flash_bytes']:.1%}",
        *(f"{error:+.1%}" for error in errors),
        "identical" if is_right else "DIFFERENT",
    ]
    click.echo(f"| {' | '.join(cells)} |")
    return before.ticks / after.ticks, is_right


def is_integer(model: Model) -> bool:
    return all(value.quantization for value in model.main.inputs)


def random_outcome(seed: int, target: str, runner: Runner) -> str:
    """The expected results are the reference kernels', after lowering what they lack."""
    lowered, model = random_model(seed), random_model(seed)
    if optimize(lowered, passes=[], target="tflm", disable=["plan_memory"]).failures:
        return "cannot be lowered"
    optimize(model, target=target)
    calls = calls_for(model)
    try:
        expected = Micro().outputs(lowered, [list(call.values()) for call in calls])
    except (RunError, InterpreterDied):
        return "no reference"
    try:
        got = runner.measure(to_bytes(model), calls)[0]
    except RunError as error:
        click.echo(f"seed {seed}: {error}")
        return "FAILED"
    if are_identical([dict(enumerate(each)) for each in expected], got):
        return "identical"
    click.echo(f"seed {seed}: different")
    return "FAILED"


def models_in(folder: Path) -> list[Path]:
    """Those of its manifest, if it has one."""
    if not (manifest := folder / "manifest.tsv").exists():
        return sorted(folder.glob("*.tflite"))
    rows = csv.DictReader(manifest.read_text().splitlines(), delimiter="\t")
    return [folder / row["file"] for row in rows]


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("prefixes", nargs=-1)
@click.option("--target", required=True)
@click.option("--runner", "command", required=True)
@click.option("--random", "graphs", default=0)
def main(models: Path, prefixes: tuple[str, ...], target: str, command: str, graphs: int) -> None:
    runner = Runner(command=command)
    click.echo("| model | instructions | speed | RAM | flash | cost error | RAM error | outputs |")
    click.echo("|---|--:|--:|--:|--:|--:|--:|---|")
    paths = [path for path in models_in(models) if path.name.startswith(prefixes or "")]
    rows = sorted(measure(path, target, runner) for path in paths)
    if speeds := [speed for speed, _ in rows]:
        click.echo(
            f"\nMean: {geometric_mean(speeds):.3f}x. Median: {median(speeds):.3f}x. "
            f"Best five: {geometric_mean(speeds[-5:]):.2f}x. Lowest: {speeds[0]:.3f}x."
        )
    seeds = islice((seed for seed in count() if is_integer(random_model(seed))), graphs)
    outcomes = Counter(random_outcome(seed, target, runner) for seed in seeds)
    click.echo(", ".join(f"{number} {outcome}" for outcome, number in outcomes.items()))
    if outcomes["FAILED"] or not all(is_right for _, is_right in rows):
        raise click.ClickException("some outputs differ")


if __name__ == "__main__":
    main()
