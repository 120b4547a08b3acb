"""Random mixes of the operators that clean-up rewrites. Equal sizes hide a wrong axis."""

import numpy as np
import pytest

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, model_text
from circle_rewrite.ops import GraphBuilder, NotInferable, ShapeError
from tests.passes.cleanup.helpers import I8, cleanup_passes
from tests.support import cut, optimized, run

KINDS = [(DType.FLOAT32,), (DType.INT32,), I8]


class Grower:
    def __init__(self, seed):
        self.rng, self.g = np.random.default_rng(seed), GraphBuilder()
        self.kind = KINDS[seed % 3]
        self.batch = self.pick([2, 2, None])

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def axis(self, x, extra=0):
        return self.pick(range(-x.rank - extra, x.rank + extra))

    def constant(self, shape):
        numbers = self.pick([self.rng.integers(-3, 4, shape), np.ones(shape), np.zeros(shape)])
        return self.g.constant(numbers, *self.kind)

    def sliced(self, x):
        choices = [0, -1, *[np.s_[:]] * 6, np.s_[:2], np.s_[2:], np.s_[1:], np.s_[::2], np.s_[::-1]]
        return cut(self.g, x, np.s_[:], *(self.pick(choices) for _ in range(x.rank - 1)))

    def gathered(self, x):
        axis = self.pick(range(1, x.rank))
        indices = np.mod(self.pick([0, [0], 1, [0, 1], [1, 0]]), x.shape[axis])
        return self.g.Gather(x, indices, axis=axis - self.pick([0, x.rank]))

    def reshaped(self, x):
        rest = self.rng.permutation([*x.shape[1:], 1])[self.pick([0, 1]) :]
        return self.g.Reshape(x, self.pick([[-1, *rest], [1, -1, *x.shape[1:]][:4]]))

    def padded(self, x):
        return self.g.Pad(x, self.rng.choice([0, 0, 0, 1, 2], (x.rank, 2)))

    def joined(self, x):
        return self.join([self.pick([x, self.like(x)]) for _ in range(self.pick([1, 2, 2, 3]))])

    def join(self, parts):
        if self.pick([True, False]):
            return self.g.Concatenation(*parts, axis=self.axis(parts[0]))
        return self.g.Pack(*parts, axis=self.axis(parts[0], 1))

    def rejoined(self, x):
        axis = self.pick(range(1, x.rank))
        parts = self.pick([
            lambda: self.g.Unpack(x, axis=axis),
            lambda: self.g.Split(axis, x, num_splits=2),
            lambda: [cut(self.g, x, *[np.s_[:]] * axis, i) for i in range(x.shape[axis])],
        ])()  # fmt: skip
        return self.join(self.pick([parts, parts, parts[::-1], parts[-2:], parts[:1]]))

    def tiled(self, x):
        return self.g.Tile(x, self.rng.choice([1, 1, 2], x.rank))

    def reduced(self, x):
        name = "ReduceMax" if x.quantization else self.pick(["ReduceMax", "Sum", "Mean"])
        options = {"keep_dims": self.pick([False, True]), "quantization": x.quantization}
        return getattr(self.g, name)(x, [self.axis(x)], **options)

    def computed(self, x):
        other = self.pick([self.constant(()), self.constant(x.shape[1:][-1:]), self.like(x)])
        operator = getattr(self.g, self.pick(["Add", "Sub", "Mul"]))
        return operator(*self.pick([(x, other), (other, x)]), quantization=x.quantization)

    def like(self, x):
        values = [v for node in self.g.nodes[-9:] for v in node.outputs if v.shape == x.shape]
        return self.pick(values or [x])

    def chain(self):
        x = self.g.input([self.batch, *self.pick([[4, 4], [2, 2, 2], [1, 4], [4, 1]])], *self.kind)
        steps = [self.sliced, self.gathered, self.reshaped, self.padded, self.joined, self.rejoined]
        steps = [self.pick([*steps, self.tiled, self.reduced, self.computed]) for _ in range(3)]
        for _ in range(6):
            count = len(self.g.nodes)
            try:
                y = self.pick(steps)(x) if x.rank > 1 else self.g.ExpandDims(x, 1)
                sizes = y.shape[1:]
                is_sound = 0 < y.rank < 5 and all(size in range(1, 33) for size in sizes)
            except (ShapeError, NotInferable):
                is_sound = False
            if is_sound:
                x = y
            else:
                del self.g.nodes[count:]
        return self.g.Pack(x, x)


def check_seed(seed):
    grower = Grower(seed)
    example = grower.g.model(*(grower.chain() for _ in range(20)))
    model, result = optimized(example, passes=cleanup_passes())
    assert to_bytes(optimized(model, passes=cleanup_passes())[0]) == to_bytes(model)
    assert len(model.main) <= len(example.main)
    inputs = [
        grower.rng.integers(-9, 9, [2, *value.shape[1:]]).astype(value.dtype.numpy)
        for value in example.main.inputs
    ]
    for actual, expected in zip(run(model, *inputs), run(example, *inputs), strict=True):
        assert actual.shape == expected.shape, model_text(example)
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-4, err_msg=model_text(example))
    return {rewrite.rule for rewrite in result.rewrites}


@pytest.mark.parametrize("seed", range(6))
def test_results_stay_and_the_rules_settle(seed):
    assert len(check_seed(seed)) > 3
