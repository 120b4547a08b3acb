"""Holds the default passes and `--target gpu` to the GPU accelerator on random graphs.

`python -m tests.gpu.check FIRST COUNT` runs a long series of seeds.
"""

import sys
from collections import Counter
from functools import cache

import numpy as np

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import model_text
from tests.gpu.accelerator import expected, is_right
from tests.random_graphs.generator import random_model
from tests.support import optimized


def check_seed(seed):
    """What came of this seed's graph. Raises AssertionError if a result is wrong on the GPU."""
    original = random_model(seed)
    if any(value.quantization for value in original.main.inputs):
        return "quantized"  # The accelerator computes those in float, and rounds differently.
    try:
        inputs, outputs = expected(content := to_bytes(original), seed)
    except RuntimeError:
        return "LiteRT does not run it"
    if not all(np.isfinite(each).all() for each in outputs):
        return "LiteRT does not run it"
    runs_rightly = cache(lambda model: is_right(model, inputs, outputs))
    lowered, plain = (optimized(original, target=target)[0] for target in ("gpu", None))
    story = f"seed {seed}\n{model_text(original)}\n"
    assert runs_rightly(to_bytes(lowered)), f"for the target, {story}{model_text(lowered)}"
    if runs_rightly(to_bytes(plain)):
        return "right"
    assert not runs_rightly(content), f"by default, {story}{model_text(plain)}"
    return "came wrong, and right with the target"


def main(first, count):
    outcomes = Counter()
    for seed in range(first, first + count):
        try:
            outcomes[check_seed(seed)] += 1
        except AssertionError as error:
            outcomes["FAILED"] += 1
            print(f"== {error}", flush=True)
        if outcomes.total() % 50 == 0 or outcomes.total() == count:
            print(f"{outcomes.total()}: {dict(outcomes)}", flush=True)
    return bool(outcomes["FAILED"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
