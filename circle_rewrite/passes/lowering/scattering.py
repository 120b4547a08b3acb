"""Operators that write into a tensor or reverse it, as ones that only read."""

import math

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Value
from circle_rewrite.ops import constant
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.ops.slicing import slice_of_each_axis
from circle_rewrite.passes.lowering import decompose_operators, lowering
from circle_rewrite.passes.lowering.data_movement import lower_data_movement
from circle_rewrite.passes.lowering.merge_axes import accepted, in_the_middle
from circle_rewrite.passes.shared.channels import concatenated, run_of
from circle_rewrite.passes.shared.values import numbers_of, reshaped
from circle_rewrite.rewrite import SAME_SCALE, Builder, Rewriter, require, static_shape
from circle_rewrite.rewrite.operators import ReverseV2, ScatterNd, StridedSlice

_MOST_REPEATS = 16
_MOST_PLACES = 1 << 20


@lowering(ScatterNd.any("node"))
def scatter_by_gather(b: Builder, node: Node) -> Value:
    """scatter_nd(constant indices, x) → gather(x and a row of zeros), summed where they repeat"""
    indices, shape = numbers_of(node.indices), static_shape(b.result)
    outer, inner = shape[: indices.shape[-1]], math.prod(shape[indices.shape[-1] :])
    require(indices.size and ((indices >= 0) & (indices < outer)).all(), "an index is out of range")
    require(math.prod(outer) <= _MOST_PLACES, "its result is too large")
    places = np.asarray(np.ravel_multi_index(indices.reshape(-1, len(outer)).T, outer))
    require(np.bincount(places).max() <= _MOST_REPEATS, "an index repeats too often")
    rows = b.Pad(reshaped(b, node.updates, (len(places), inner)), [(0, 1), (0, 0)])
    total, left = None, np.arange(len(places))
    while left.size:
        taken, first = np.unique(places[left], return_index=True)
        sources = np.full(math.prod(outer), len(places))
        sources[taken], left = left[first], np.delete(left, first)
        part = b.Gather(rows, sources)
        total = b.Add(total, part) if total else part
    assert total
    return reshaped(b, total)


@decompose_operators.graph_step
def lower_slice_updates(rewriter: Rewriter) -> None:
    """dynamic_update_slice(x, u, i) → a concatenation around u, or a choice between x and u"""
    for node in list(rewriter.graph):
        is_update = node.kind == "DYNAMIC_UPDATE_SLICE" and node.graph and not node.pinned
        if is_update and rewriter.session.unsupported_reason(node):
            rewriter.rewrite(node, _updated)


def _updated(b: Builder) -> Value:
    node = b.root
    shape, sizes = static_shape(node.x), static_shape(node.update)
    if not (axes := [axis for axis, size in enumerate(sizes) if size != shape[axis]]):
        return node.update
    if (begin := constant(node.begin)) is not None:
        return _around(b, node.x, node.update, axes, np.clip(begin, 0, np.subtract(shape, sizes)))
    is_narrow = node.begin.dtype is DType.INT32
    starts = node.begin if is_narrow else b.Cast(node.begin, dtype=DType.INT32)
    spread, inside = node.update, None
    for axis in axes:
        # The kernel moves the update until it fits.
        start = b.Minimum(b.Maximum(b.Slice(starts, [axis], [1]), 0), shape[axis] - sizes[axis])
        wanted = b.Sub(np.arange(shape[axis]), start)
        nearest = b.Minimum(b.Maximum(wanted, 0), sizes[axis] - 1)
        spread = b.Gather(spread, nearest, axis=axis)
        fits = b.reshape(b.Equal(wanted, nearest), [-1, *[1] * (len(shape) - 1 - axis)])
        inside = b.LogicalAnd(inside, fits) if inside else fits
    return b.SelectV2(inside, spread, node.x, quantization=node.output.quantization)


def _around(b: Builder, x: Value, update: Value, axes: list[int], begin: Array) -> Value:
    if not axes:
        return update
    axis, start = axes[0], int(begin[axes[0]])
    span = range(start, start + static_shape(update)[axis])
    middle = _around(b, run_of(b, x, axis, span), update, axes[1:], begin)
    sides = range(start), range(span.stop, static_shape(x)[axis])
    front, back = ([run_of(b, x, axis, side)] if side else [] for side in sides)
    return concatenated(b, [*front, middle, *back], axis)


@lowering(ReverseV2.any("node"), quantized=SAME_SCALE)
def reverse_by_slice(b: Builder, node: Node) -> list[Value]:
    """reverse(x) → x[::-1]"""
    axes, rank = named_axes(node), len(static_shape(node.x))
    items = [slice(None, None, -1 if axis in axes else 1) for axis in range(rank)]
    return accepted(b, b.subscript(node.x, items))


@lowering(ReverseV2.any("node"), quantized=SAME_SCALE)
def reverse_by_gather(b: Builder, node: Node) -> list[Value]:
    """reverse(x) → gather(x, the indices backwards)"""
    x = node.x
    for axis in named_axes(node):
        x = b.Gather(x, np.arange(static_shape(x)[axis])[::-1], axis=axis)
    return accepted(b, x)


@lowering(StridedSlice.any("node"), into=lower_data_movement, quantized=SAME_SCALE)
def slice_forwards(b: Builder, node: Node) -> Value:
    """x[a:b:-n] → reverse(x[c:d:n])"""
    items = slice_of_each_axis(node)
    spans = [range(size)[item] for size, item in zip(static_shape(node.x), items, strict=True)]
    axes, shape = [n for n, span in enumerate(spans) if span.step < 0], tuple(map(len, spans))
    require(axes and all(spans), "it reverses no axis")
    forwards = [slice(min(span), max(span) + 1, abs(span.step)) for span in spans]
    x = node.x if node.x.shape == shape else b.subscript(node.x, forwards)
    for axis in axes:
        x = b.ReverseV2(reshaped(b, x, in_the_middle(shape, axis)), [1])
    return reshaped(b, x)
