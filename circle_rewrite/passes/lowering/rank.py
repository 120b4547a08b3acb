"""Operators of a rank that the target lacks, as operators of rank 4 between reshapes.

The reshapes between two such operators merge, so only those at the interface keep the old rank.
"""

import math
from functools import partial
from itertools import groupby

import numpy as np

from circle_rewrite.ir import Node, Value
from circle_rewrite.ops.axes import named_axes, rigid_axes
from circle_rewrite.ops.shapes import numbers
from circle_rewrite.ops.slicing import slice_of_each_axis
from circle_rewrite.ops.splitting import split_sizes
from circle_rewrite.passes.lowering import lowering
from circle_rewrite.passes.lowering.merge_axes import (
    RANK,
    accepted,
    along_axes,
    around,
    axis_groups,
    isolating,
    sliced,
    tiled,
    transposed,
    view,
    viewed_as,
)
from circle_rewrite.passes.shared.parts import AnySplit, join_axis
from circle_rewrite.passes.shared.patterns import AnyJoin, AnyReduction, Elementwise
from circle_rewrite.passes.shared.values import pad_amounts
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, permutation, require, static_shape
from circle_rewrite.rewrite import operators as op

reduce_rank = Pass(
    "reduce_rank", "An operator that the target lacks at its rank runs at rank 4, between reshapes."
)


_rule = partial(lowering, into=reduce_rank, quantized=ANY_SCALE)


@_rule(Elementwise | op.BatchMatMul | op.Softmax | op.LogSoftmax | op.L2Normalization | op.Cumsum)
def parallel_axes_at_rank_4(b: Builder, node: Node) -> list[Value]:
    """f(x, y) → reshape(f(reshape(x), reshape(y)))"""
    return accepted(b, _on_views(b, node))


@lowering(Elementwise.any("node"), quantized=ANY_SCALE)
def make_room_to_broadcast(b: Builder, node: Node) -> Value:
    """f(x) above rank 4 → reshape(f(reshape(x))), where the parts of f can take scalars"""
    result = static_shape(node.output)
    require(len(result) > RANK, "its rank is not the obstacle")
    return viewed_as(b, _on_views(b, node), result)


def _on_views(b: Builder, node: Node) -> Value:
    """Parallel axes merge if the same operands are repeated along them."""
    result, rigid = static_shape(node.output), rigid_axes(node)
    shapes = [(1,) * (len(result) - len(own)) + own for own in map(static_shape, node.data)]
    repeated = [tuple(shape[axis] == 1 for shape in shapes) for axis in range(len(result))]
    roles = [
        axis if axis in rigid else None if all(flags) else flags
        for axis, flags in enumerate(repeated)
    ]
    groups = axis_groups(result, roles)
    views = [view(b, x, shape, groups) for x, shape in zip(node.data, shapes, strict=True)]
    assert node.op.rearrange
    changes = node.op.rearrange(node, [group[0] if len(group) == 1 else None for group in groups])
    return b.like(node, *views, **changes or {})


@_rule(op.Softmax)
def softmax_of_rows(b: Builder, node: Node) -> list[Value]:
    """softmax(x) → reshape(softmax(x as a matrix))"""
    shape = static_shape(node.x)
    require(shape, "the input is a scalar")
    return accepted(b, b.like(node, viewed_as(b, node.x, [math.prod(shape[:-1]), shape[-1]])))


@_rule(op.Mean)
def mean_along_one_row(b: Builder, node: Node) -> list[Value]:
    """mean(x, its last axes) → reshape(mean(x as [1, 1, results, terms], the last axis))"""
    shape, axes = static_shape(node.x), named_axes(node)
    require(axes and axes == [*range(axes[0], len(shape))], "it keeps an axis after a reduced one")
    row = viewed_as(b, node.x, [1, 1, math.prod(shape[: axes[0]]), math.prod(shape[axes[0] :])])
    return accepted(b, b.like(node, row, [3], keep_dims=True))


@_rule(op.FullyConnected)
def fully_connected_at_rank_4(b: Builder, node: Node) -> list[Value]:
    """fully_connected(x) → the same with the leading axes merged"""
    rank = len(static_shape(node.x))
    require(rank, "the input is a scalar")
    rows, _ = isolating(b, node.x, rank - 1)
    return accepted(b, b.like(node, rows))


@_rule(op.Transpose)
def transpose_at_rank_4(b: Builder, node: Node) -> list[Value]:
    """transpose(x) → one transpose of merged axes, or several that each move one axis"""
    perm = permutation(numbers(node.perm))
    return accepted(b, transposed(b, node.x, static_shape(node.x), perm))


@_rule(op.Slice | op.StridedSlice)
def slice_at_rank_4(b: Builder, node: Node) -> list[Value]:
    """x[a, b, ...] → slices of views, with no mask that adds or drops an axis"""
    pairs = zip(static_shape(node.x), slice_of_each_axis(node), strict=True)
    spans = [range(size)[item] for size, item in pairs]
    return accepted(b, sliced(b, node.x, dict(enumerate(spans))))


@_rule(op.Pad | op.PadV2 | op.MirrorPad)
def pad_at_rank_4(b: Builder, node: Node) -> list[Value]:
    """pad(x) → pads of views"""
    amounts = dict(enumerate(pad_amounts(node).tolist()))
    return accepted(b, along_axes(b, node.x, amounts, [0, 0], lambda x, a: b.like(node, x, a)))


@_rule(op.Tile)
def tile_at_rank_4(b: Builder, node: Node) -> list[Value]:
    """tile(x) → tiles of views"""
    return accepted(b, tiled(b, node.x, numbers(node.multiples)))


@_rule(op.ReverseV2)
def reverse_at_rank_4(b: Builder, node: Node) -> list[Value]:
    """reverse(x) → reversals of views"""
    x, axes = _with_runs_merged(b, node)
    for axis in axes:
        shape = static_shape(x)
        x = along_axes(b, x, {axis: True}, False, lambda v, on: b.ReverseV2(v, np.flatnonzero(on)))
        x = viewed_as(b, x, shape)
    return accepted(b, x)


@_rule(AnyReduction)
def reduction_at_rank_4(b: Builder, node: Node) -> list[Value]:
    """reduce(x, axes) → reductions of views. Quantized sums only if one step does it."""
    x, axes = _with_runs_merged(b, node)
    require(axes, "it reduces no axis")
    if x.quantization or not x.dtype.is_float:
        # Rank 4 has kernels of its own, and every step rounds.
        is_one_step = len(around(static_shape(x), *axes)) == RANK and node.x.rank != RANK
        require(is_one_step or not node.op.rescales, "it would round")

    def reduce(part: Value, chosen: list[bool]) -> Value:
        return b.like(node, part, np.flatnonzero(chosen), keep_dims=True)

    return accepted(b, along_axes(b, x, dict.fromkeys(axes, True), False, reduce))


def _with_runs_merged(b: Builder, node: Node) -> tuple[Value, list[int]]:
    """The input with neighbours among the node's axes as one axis, and the axes in it."""
    shape, axes = static_shape(node.x), named_axes(node)
    roles = [None if axis in axes else axis for axis in range(len(shape))]
    runs = [list(run) for _, run in groupby(range(len(shape)), roles.__getitem__)]
    x = viewed_as(b, node.x, [math.prod(shape[axis] for axis in run) for run in runs])
    return x, [position for position, run in enumerate(runs) if run[0] in axes]


@_rule(AnyJoin)
def join_at_rank_4(b: Builder, node: Node) -> list[Value]:
    """concatenation(xs) or pack(xs) → a concatenation of views"""
    result, axis = static_shape(node.output), join_axis(node)
    groups, views = around(result, axis), []
    for x in node.values:
        size = 1 if node.kind == "PACK" else static_shape(x)[axis]
        views.append(view(b, x, (*result[:axis], size, *result[axis + 1 :]), groups))
    activation = node.options.get("activation", 0)
    joined = b.Concatenation(
        *views, axis=groups.index([axis]), activation=activation, quantization=b.result.quantization
    )
    return accepted(b, joined)


@_rule(AnySplit)
def split_at_rank_4(b: Builder, node: Node) -> list[Value]:
    """split(x) or unpack(x) → a split of a view"""
    x, position = isolating(b, node.x, *named_axes(node))
    if node.kind == "SPLIT_V":
        return accepted(b, *b.SplitV(x, split_sizes(node), position))
    return accepted(b, *b.Split(position, x, num_splits=len(node.outputs)))


@_rule(op.ArgMax | op.ArgMin | op.Gather)
def one_axis_at_rank_4(b: Builder, node: Node) -> list[Value]:
    """f(x, axis) → the same on a view. The indices of a gather become a vector."""
    changes = {}
    if node.kind == "GATHER":
        require(not node.batch_dims, "it has batch dimensions")
        changes["indices"] = viewed_as(b, node.indices, [math.prod(static_shape(node.indices))])
    x, position = isolating(b, node.x, *named_axes(node))
    return accepted(b, b.like(node, x, axis=position, **changes))
