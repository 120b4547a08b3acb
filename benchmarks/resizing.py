"""What an app gets that resizes the inputs of each model in a folder, after a default run.

    python -m benchmarks.resizing MODELS [--fixed-shapes]

The sizes are twice the batch and, for two neighbouring axes, one more of both or the same area in
another aspect. Each that the original takes is run on the builtin kernels and on XNNPACK.
A model runs in a worker, since some kernels crash on odd sizes.
"""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import pairwise
from pathlib import Path

import click
import numpy as np

from circle_rewrite import load, optimize
from circle_rewrite.formats import to_bytes
from tests.support.resizing import BUILTIN, XNNPACK_LATE, compare_resized, resized, stored_inputs


def sizes_to_try(stored: list[tuple[int, ...]]) -> list[tuple[tuple[int, ...], ...]]:
    first = stored[0]
    changes = [{0: 2 * first[0]}] if first else []
    for axis, (size, following) in enumerate(pairwise(first[1:]), 1):
        changes.append({axis: size + 1, axis + 1: following + 1})
        if following % 2 == 0:
            changes.append({axis: 2 * size, axis + 1: following // 2})
    return [resized(stored, each) for each in changes]


def check(path: Path, fixed_shapes: bool) -> tuple[Counter[str], list[str]]:
    original, model = path.read_bytes(), load(path)
    try:
        inputs = stored_inputs(original)
    except ValueError:
        inputs = []
    takes_numbers = inputs and all(np.dtype(dtype).kind in "biuf" for _, dtype in inputs)
    if not (takes_numbers and (sizes := sizes_to_try([shape for shape, _ in inputs]))):
        return Counter({"models that take no other size": 1}), []
    optimize(model, fixed_shapes=fixed_shapes)
    counts, notable = compare_resized(original, to_bytes(model), sizes, [BUILTIN, XNNPACK_LATE])
    counts["models that resize" if counts else "models that take no other size"] += 1
    return counts, [f"{what} at {shapes} on {kernels.name}" for what, shapes, kernels in notable]


@click.command(help=__doc__)
@click.argument("models", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--fixed-shapes", is_flag=True, help="Show what that flag would do to such an app.")
@click.option("--match", default="*", help="Only the models whose name matches this pattern.")
def main(models: Path, fixed_shapes: bool, match: str) -> None:
    total: Counter[str] = Counter()
    for path in sorted(models.glob(f"{match}.tflite")):
        try:
            with ProcessPoolExecutor(1) as pool:
                counts, notable = pool.submit(check, path, fixed_shapes).result()
        except BrokenProcessPool:
            counts, notable = Counter({"models that crash": 1}), []
        click.echo("\n    ".join([f"{path.stem}: {dict(counts)}", *notable]))
        total += counts
    click.echo(dict(total))


if __name__ == "__main__":
    main()
