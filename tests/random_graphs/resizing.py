"""Holds the default pipeline to LiteRT on random graphs whose inputs an app resizes.

`python -m tests.random_graphs.resizing FIRST COUNT` runs a long series of seeds.
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import model_text
from circle_rewrite.rewrite.litert_workarounds.overwrites import overwrites
from tests.random_graphs.generator import random_model
from tests.support import optimized
from tests.support.resizing import (
    compare_resized,
    is_fully_convolutional,
    keeps_examples_apart,
    stored_inputs,
)


def check_seed(seed, **options):
    """Counts this seed's resized runs. Raises AssertionError if its graph was rewritten wrongly."""
    original = random_model(seed)
    model, result = optimized(original, **{"fixed_shapes": False, **options})
    if not result.rewrites or any(overwrites(original.main)):
        return Counter()
    before, after = to_bytes(original), to_bytes(model)
    counts, notable = compare_resized(before, after)
    rules = list(dict.fromkeys(rewrite.rule for rewrite in result.rewrites))
    story = f"seed {seed}, rules {rules}\n{model_text(original)}\n{model_text(model)}"
    inputs = stored_inputs(before)
    doubled = tuple((2 * shape[0], *shape[1:]) for shape, _ in inputs)
    for outcome, shapes, kernels in notable:
        is_promised = shapes == doubled and keeps_examples_apart(before, inputs)
        is_promised = is_promised or is_fully_convolutional(before, inputs, shapes)
        is_wrong = outcome == "other numbers" or is_promised
        assert not is_wrong, f"{outcome} at {shapes} on {kernels.name}: {story}"
    return counts + Counter(graphs=1)


def main(first, count):
    """Each graph runs in a worker, since some kernels crash on sizes that they do not check."""
    counts, pool = Counter(), ProcessPoolExecutor(1)
    for seed in range(first, first + count):
        try:
            counts += pool.submit(check_seed, seed).result()
        except BrokenProcessPool:
            counts["crashed"] += 1
            print(f"== seed {seed}: crashed", flush=True)
            pool = ProcessPoolExecutor(1)
        except Exception as error:
            counts["FAILED"] += 1
            print(f"== seed {seed}: {type(error).__name__}: {error}", flush=True)
    print(dict(counts))
    return bool(counts["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
