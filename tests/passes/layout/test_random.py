"""Seeded random graphs full of reshapes and transposes, on the real interpreter."""

import math
import random

import pytest

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, Quantization, hint
from circle_rewrite.ops import ShapeError
from circle_rewrite.passes.layout.cost import Cost
from circle_rewrite.targets.costs import cost_model
from tests.support import GraphBuilder, compare, half, optimized, signed
from tests.support.quantizing import to_int8

PASSES = ["choose_layouts", "remove_unnecessary_transpose"]


class RandomGraph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.g = GraphBuilder()
        self.is_int8 = seed % 4 == 1
        self.can_quantize = seed % 4 == 3
        shape = [self.random.choice([1, 2, 3, 4, 4]) for _ in range(self.random.randint(2, 4))]
        self.values = [self.g.input([None, *shape[1:]] if seed % 3 == 0 else shape)]
        self.perms = []

    def model(self):
        moves = [self.transpose, self.transpose, self.reshape, self.restore]
        work = [
            self.unary, self.with_constant, self.join, self.join, self.pad, self.slice, self.split,
            self.reduce, self.normalize, self.stack, self.rearrange, self.product,
        ]  # fmt: skip
        for _ in range(self.random.randint(5, 16)):
            x = self.values[-1] if self.random.random() < 0.75 else self.random.choice(self.values)
            step = self.random.choice(moves if self.random.random() < 0.5 else work)
            count = len(self.g.nodes)
            try:
                result = step(x)
            except ShapeError:
                result = None
            if result and 0 < result.rank <= 4 and 0 < math.prod(map(hint, result.shape)) < 2000:
                self.values.append(result)
            else:
                del self.g.nodes[count:]
        read = {value for node in self.g.nodes for value in node.operands}
        outputs = [v for v in self.values[1:] if v not in read or self.random.random() < 0.05]
        model = self.g.model(*outputs or [self.g.Tanh(self.values[0])])
        if self.is_int8:
            to_int8(model)
        return model

    def axis(self, x, extra=0):
        return self.random.randrange(-x.rank - extra, x.rank + extra)

    def fixed_axis(self, x):
        axis = self.axis(x)
        if not isinstance(x.shape[axis], int):
            raise ShapeError
        return axis

    def numbers(self, *shape):
        numbers = signed(*shape, seed=self.random.randrange(3))
        return half(self.g, numbers) if self.can_quantize else numbers

    def transpose(self, x):
        self.perms.append(self.random.sample(range(x.rank), x.rank))
        return self.g.Transpose(x, self.perms[-1])

    def restore(self, x):
        if self.perms and len(self.perms[-1]) == x.rank and self.random.random() < 0.6:
            return self.g.Transpose(x, sorted(range(x.rank), key=self.perms.pop().__getitem__))
        sizes = [v.shape for v in self.values if math.prod(v.shape) == math.prod(x.shape)]
        return self.g.reshape(x, self.random.choice(sizes))

    def reshape(self, x):
        shape, axis = list(x.shape), self.random.randrange(x.rank)
        if self.random.random() < 0.5:
            shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
        else:
            factor = 2 if shape[axis] % 2 == 0 else 1
            shape[axis : axis + 1] = self.random.sample([factor, shape[axis] // factor], 2)
        return self.g.reshape(x, shape)

    def unary(self, x):
        if self.can_quantize and isinstance(x.shape[axis := self.axis(x)], int):
            scales = [0.011 * (n + 1) for n in range(x.shape[axis])]
            quantization = Quantization.of(scales, 0, axis % x.rank)
            return self.g.Dequantize(
                self.g.Quantize(x, dtype=DType.INT8, quantization=quantization)
            )
        return self.random.choice([self.g.Tanh, self.g.Relu, self.g.Softmax])(x)

    def with_constant(self, x):
        sizes = [self.random.choice([1, n]) if isinstance(n, int) else 1 for n in x.shape]
        numbers = self.numbers(*sizes[self.random.randint(0, x.rank) :])
        return self.random.choice([self.g.Add, self.g.Mul, self.g.PRelu])(x, numbers)

    def join(self, x):
        other = self.random.choice([v for v in self.values if v.shape == x.shape[-v.rank :]])
        if other.shape == x.shape and not self.is_int8 and self.random.random() < 0.4:
            return self.g.Concatenation(x, other, axis=self.axis(x))
        other = self.g.Tanh(x) if other is x else other
        return self.random.choice([self.g.Add, self.g.Sub, self.g.Mul])(other, x)

    def pad(self, x):
        paddings = [self.random.choice([(0, 0), (0, 0), (1, 0), (0, 1)]) for _ in x.shape]
        if self.random.random() < 0.3:
            return self.g.MirrorPad(x, paddings, mode=1)
        return self.g.Pad(x, paddings) if self.is_int8 else self.g.PadV2(x, paddings, 0.5)

    def slice(self, x):
        axis = self.fixed_axis(x) % x.rank
        begin = [int(n == axis) for n in range(x.rank)]
        if x.shape[axis] == 1 or self.random.random() < 0.5:
            return self.g.Slice(x, begin, [-1] * x.rank)
        everything, shrinks = (1 << x.rank) - 1, self.random.random() < 0.4
        return self.g.StridedSlice(
            x,
            begin,
            [2 * n for n in begin],
            [self.random.choice([-1, 2]) if n and not shrinks else 1 for n in begin],
            begin_mask=everything ^ 1 << axis,
            end_mask=everything ^ shrinks << axis,
            shrink_axis_mask=shrinks << axis,
        )

    def split(self, x):
        first, second = self.g.Split(self.fixed_axis(x), x, num_splits=2)
        return self.g.Sub(first, self.g.Tanh(second))

    def reduce(self, x):
        reduction = self.random.choice([self.g.Mean, self.g.Sum, self.g.ReduceMax])
        if self.is_int8:
            reduction = self.g.Mean
        axes = self.random.sample(range(x.rank), self.random.randint(1, min(2, x.rank)))
        return reduction(x, axes, keep_dims=self.random.random() < 0.5)

    def normalize(self, x):
        axis = self.axis(x) % x.rank
        shape = [1 if n == axis else size for n, size in enumerate(x.shape)]
        return self.g.Sub(x, self.g.reshape(self.g.Mean(x, [axis]), shape))

    def stack(self, x):
        if self.random.random() < 0.5:
            return self.g.Pack(x, x, axis=self.axis(x, extra=1))
        return self.g.Unpack(x, axis=self.fixed_axis(x))[-1]

    def rearrange(self, x):
        axis = self.fixed_axis(x)
        match self.random.randrange(3):
            case 0:
                return self.g.Tile(x, [self.random.choice([1, 2]) for _ in x.shape])
            case 1:
                return self.g.ReverseV2(x, [axis % x.rank])
        last = x.shape[axis] - 1
        return self.g.Gather(x, self.random.choice([last, [last, 0], [[0], [last]]]), axis=axis)

    def product(self, x):
        depth = x.shape[-1]
        if x.rank < 2 or not isinstance(depth, int):
            return None
        if self.random.random() < 0.3:
            other = self.random.choice([v for v in self.values if v.shape == x.shape])
            return self.g.BatchMatmul(x, other, **{self.random.choice(["adj_x", "adj_y"]): True})
        if x.rank == 4 and self.random.random() < 0.5:
            weights = self.numbers(4, 2, 1, depth)
            return self.g.Conv2D(x, weights, self.numbers(4))
        keep = self.random.random() < 0.6
        return self.g.FullyConnected(x, self.numbers(4, depth), self.numbers(4), keep_num_dims=keep)


@pytest.mark.parametrize("seed", range(60))
def test_results_stay_cost_never_rises_and_a_second_run_changes_nothing(seed):
    original = RandomGraph(seed).model()
    model, result = optimized(original, passes=PASSES)
    before, after = (Cost.of(cost_model("xnnpack"), each.main) for each in (original, model))
    assert (after.operators, after.time) <= (before.operators, before.time)
    if result.rewrites:
        verification = compare(original, model)
        assert verification.passed or "stays constant" in verification.message, verification
        assert to_bytes(optimized(model, passes=PASSES)[0]) == to_bytes(model)
