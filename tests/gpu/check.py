"""Holds the default passes and `--target gpu` to the GPU accelerator on random graphs.

`python -m tests.gpu.check FIRST COUNT` runs a long series of seeds.
"""

import sys
from collections import Counter

import numpy as np

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import model_text
from tests.gpu.accelerator import expected, is_right
from tests.random_graphs.generator import random_model
from tests.support import optimized


def check_seed(seed):
    """What came of this seed's graph. Raises AssertionError if a result is wrong on the GPU."""
    original = random_model(seed)
    try:
        inputs, outputs = expected(content := to_bytes(original), seed)
    except RuntimeError:
        return "LiteRT does not run it"
    if not all(np.isfinite(each).all() for each in outputs):
        return "LiteRT does not run it"
    was_right = is_right(content, inputs, outputs)
    for options in [{"target": "gpu"}, {}][: 1 + was_right]:
        model, _ = optimized(original, **options)
        is_known = was_right and to_bytes(model) == content
        assert is_known or is_right(to_bytes(model), inputs, outputs), (
            f"seed {seed}, {options}\n{model_text(original)}\n{model_text(model)}"
        )
    return "stays right" if was_right else "made right"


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
