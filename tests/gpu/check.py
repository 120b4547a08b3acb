"""Holds the default passes and `--target gpu` to the GPU accelerator on random graphs.

`python -m tests.gpu.check FIRST COUNT` runs a long series of seeds.
"""

import sys
from collections import Counter
from functools import cache

import numpy as np

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import model_text
from circle_rewrite.targets import blockers, load_target
from circle_rewrite.targets.checks.gpu_faults import WrongResult
from tests.gpu.accelerator import expected, is_right
from tests.random_graphs.generator import _Generator
from tests.support import copy, optimized

_MOST_NODES = 6


class _Tiny(_Generator):
    """Float only: the accelerator computes quantized models in float, and rounds differently."""

    def __init__(self, seed):
        super().__init__(seed)
        self.flavour, self.size = self.pick("float", "float", "float16"), self.pick(2, 3, 4, 5)

    def step(self, make):
        if sum(node.kind != "DEQUANTIZE" for node in self.g.nodes) < _MOST_NODES:
            super().step(make)

    def unary(self, x):
        g, either = self.g, (False, False, True)
        forms = [
            lambda: g.LeakyRelu(x, alpha=self.pick(1.5, -0.5)),
            lambda: g.Minimum(x, g.Mul(x, 1.5)),
            lambda: g.SelectV2(g.Less(self.peer(x), 0.1), x, g.Tanh(x)),
            lambda: g.Cumsum(
                x, self.axis(x), exclusive=self.pick(*either), reverse=self.pick(*either)
            ),
        ]
        return self.pick(*forms)() if self.chance(0.2) else super().unary(x)


def random_model(seed):
    return copy(_Tiny(seed).model())


def faults(model):
    found = blockers(model, load_target("gpu"))
    return [each for each in found if isinstance(each.reason, WrongResult)]


def check_seed(seed):
    """What came of this seed's graph. Raises AssertionError if a result is wrong on the GPU."""
    original = random_model(seed)
    try:
        inputs, outputs = expected(content := to_bytes(original), seed)
    except RuntimeError:
        return "LiteRT does not run it"
    if not all(np.isfinite(each).all() for each in outputs):
        return "LiteRT does not run it"
    runs_rightly = cache(lambda model: is_right(model, inputs, outputs))
    lowered, _ = optimized(original, target="gpu")
    plain, result = optimized(original, fixed_shapes=bool(seed // 2 % 2))
    story = f"seed {seed}\n{model_text(original)}\n"
    assert runs_rightly(to_bytes(lowered)), f"for the target, {story}{model_text(lowered)}"
    if not result.rewrites:
        return "right with the target, and no default rewrite"
    if runs_rightly(to_bytes(plain)):
        return "right"
    if not runs_rightly(content):
        return "came wrong, and right with the target"
    # Only the largest run of operators goes to the GPU, so a wrong form may have been on the CPU.
    assert faults(original), f"by default, {story}{model_text(plain)}"
    return "came with a wrong form on the CPU, and right with the target"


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
