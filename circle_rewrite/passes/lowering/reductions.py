"""Reductions and running sums that a target lacks, as elementwise operators on slices."""

import functools
from collections.abc import Callable

from circle_rewrite.ir import Node, Value
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.ops.shapes import only_axis
from circle_rewrite.passes.lowering import lowering
from circle_rewrite.passes.lowering.merge_axes import in_the_middle
from circle_rewrite.passes.shared.patterns import operators_named
from circle_rewrite.rewrite import ANY, Builder, Const, Var, require, static_shape
from circle_rewrite.rewrite import operators as op

x = Var("x")

_COMBINERS = {
    "REDUCE_PROD": "Mul", "SUM": "Add", "REDUCE_MAX": "Maximum", "REDUCE_MIN": "Minimum",
    "REDUCE_ANY": "LogicalOr", "REDUCE_ALL": "LogicalAnd",
}  # fmt: skip
_Reduction = operators_named(_COMBINERS)


@lowering(_Reduction(x, Const("axes"), keep_dims=ANY).node("node"))
def reduce_by_halves(b: Builder, node: Node, x: Value) -> Value:
    """prod(x) → prod(first half * second half), down to one element. Other reductions likewise"""
    shape, combine = list(static_shape(x)), getattr(b, _COMBINERS[node.kind])
    require(shape and 0 not in shape, "it is a scalar or empty")
    for axis in named_axes(node):
        x = _reduce_middle(b, b.reshape(x, in_the_middle(shape, axis)), combine)
        shape[axis] = 1
    return b.reshape(x, static_shape(node.output))


def _reduce_middle(b: Builder, x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    def part(start: int, size: int) -> Value:
        return b.Slice(x, [0, start, 0], [-1, size, -1])

    odd_ones = []
    while (length := static_shape(x)[1]) > 1:
        if length % 2:
            odd_ones.append(part(length - 1, 1))
        x = combine(part(0, length // 2), part(length // 2, length // 2))
    return functools.reduce(combine, odd_ones, x)


@lowering(op.Cumsum(x, Const("axis"), exclusive=ANY, reverse=ANY).node("node"))
def cumsum_by_doubling(b: Builder, node: Node, x: Value) -> Value:
    """cumsum(x) → x + x shifted by 1, that + itself shifted by 2, then by 4 and so on"""
    shape = static_shape(x)
    require(shape and 0 not in shape, "it is a scalar or empty")
    _, length, _ = view = in_the_middle(shape, only_axis(node))

    def shifted(rows: Value, by: int) -> Value:
        padded = b.Pad(rows, [[0, 0], [0, by] if node.reverse else [by, 0], [0, 0]])
        return b.Slice(padded, [0, by if node.reverse else 0, 0], [-1, length, -1])

    x = b.reshape(x, view)
    for step in range((length - 1).bit_length()):
        x = b.Add(x, shifted(x, 1 << step))
    return b.reshape(shifted(x, 1) if node.exclusive else x, shape)
