"""One operator between a transpose and its inverse, under the default pipeline."""

from itertools import product

import pytest

from circle_rewrite.ir import DType, Quantization
from circle_rewrite.ops.axes import permuted
from circle_rewrite.ops.shapes import inverse
from tests.support import GraphBuilder, assert_same_results, kinds, optimized, quantized, signed

SCALE, OTHER_SCALE = Quantization.of(0.05, -3), Quantization.of(0.04, 2)


class Sandwich:
    """All sizes but the batch are equal, so that no wrong axis shows in a shape."""

    def __init__(self, rank, is_int8, batch, perm):
        self.g, self.rank, self.is_int8, self.perm = GraphBuilder(), rank, is_int8, perm
        self.typed = (DType.INT8, SCALE) if is_int8 else ()
        self.scaled = {"quantization": OTHER_SCALE if is_int8 else None}
        self.shape = [batch] + [4] * (rank - 1)

    def operand(self):
        value = self.g.input(self.shape, *self.typed)
        self.shape = value.shape
        return self.g.Transpose(value, self.perm)

    def per_channel(self):
        numbers = signed(4, *[1] * (self.rank - 2))
        return quantized(self.g, numbers, 0.02) if self.is_int8 else numbers

    def on_channels(self, setting, otherwise):
        return [otherwise, setting] + [otherwise] * (self.rank - 2)

    def model(self, filling):
        filling(self, self.g, self.operand())
        node = self.g.nodes[-1]
        back = permuted(node, inverse(self.perm))[1]
        return self.g.model(*(self.g.Transpose(value, back) for value in node.outputs))


FILLINGS = {
    "unary": lambda s, g, x: g.HardSwish(x, **s.scaled),
    "binary": lambda s, g, x: g.Sub(x, s.operand(), **s.scaled),
    "broadcast": lambda s, g, x: g.Mul(x, s.per_channel(), **s.scaled),
    "prelu": lambda s, g, x: g.PRelu(x, s.per_channel(), **s.scaled),
    "quantize": lambda s, g, x: g.Quantize(x, dtype=DType.INT8, quantization=OTHER_SCALE),
    "pad": lambda s, g, x: g.Pad(x, s.on_channels([1, 2], [0, 0])),
    "mirror_pad": lambda s, g, x: g.MirrorPad(x, s.on_channels([1, 2], [0, 0])),
    "concatenation": lambda s, g, x: g.Concatenation(x, s.operand(), axis=1 - s.rank),
    "split": lambda s, g, x: g.Split(1, x, num_splits=2),
    "slice": lambda s, g, x: g.Slice(x, s.on_channels(1, 0), s.on_channels(2, -1)),
    "ellipsis": lambda s, g, x: g.StridedSlice(x, [0, 3], [0, 0], [1, -2], ellipsis_mask=1),
    "shrink": lambda s, g, x: g.StridedSlice(
        x, [0, -1], [0, 0], [1, 1], end_mask=1, shrink_axis_mask=2
    ),
    "new_axis": lambda s, g, x: g.StridedSlice(
        x, [0, 0, 1], [0, 0, 3], [1, 1, 1], end_mask=1, new_axis_mask=2
    ),
    "pack": lambda s, g, x: g.Pack(x, s.operand(), axis=2),
    "unpack": lambda s, g, x: g.Unpack(x, axis=-1),
    "gather": lambda s, g, x: g.Gather(x, [[3, 0], [1, 1]], axis=1),
    "tile": lambda s, g, x: g.Tile(x, s.on_channels(2, 1)),
    "mean": lambda s, g, x: g.Mean(x, [-1, -2], keep_dims=True, **s.scaled),
    "sum": lambda s, g, x: g.Sum(x, [-1], **s.scaled),
    "arg_max": lambda s, g, x: g.ArgMax(x, 1),
}


@pytest.mark.parametrize("name", FILLINGS)
def test_no_transpose_is_left(name):
    for rank, is_int8 in product((3, 4, 5), (False, True)):
        batch = None if (rank + is_int8) % 2 else 2
        perm = [0, rank - 1, *range(1, rank - 1)]
        original = Sandwich(rank, is_int8, batch, perm).model(FILLINGS[name])
        model, _ = optimized(original)
        assert "TRANSPOSE" not in kinds(model), (rank, is_int8)
        assert_same_results(original, model)
