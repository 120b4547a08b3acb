"""Operators that build a larger tensor: by joining, padding, repeating or scattering."""

from functools import partial
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Dim, DType, Inferred, Node, Read, Reads, Sources, hint
from circle_rewrite.ops.axes import (
    named_axes,
    parallel,
    parallel_except,
    per_axis,
    renumber_named_axes,
)
from circle_rewrite.ops.bounds import hull
from circle_rewrite.ops.registry import ANY_DATA, NUMBERS, describe
from circle_rewrite.ops.shapes import agreed, entries, expect, normalize_axis, numbers, shape_of
from circle_rewrite.ops.versions import (
    BOOL,
    F16,
    I8,
    I16,
    I64,
    INT8_THEN_INT16,
    STRING,
    U8,
    U32,
    rank_above,
)

JOINS = frozenset({"CONCATENATION", "PACK"})
PADS = frozenset({"PAD", "PADV2"})
"""Those that add one number."""


def _concatenation_shape(node: Node) -> Inferred:
    shapes = [shape_of(value) for value in node.values]
    axis = normalize_axis(node.axis, len(shapes[0]))
    columns = enumerate(zip(*shapes, strict=True))
    return tuple(sum(dims) if position == axis else agreed(dims) for position, dims in columns)


def _concatenation_reads(node: Node) -> Reads:
    (along,), rank = named_axes(node), len(shape_of(node.output))
    reads: Reads = {}
    start: Dim = 0
    for position, value in enumerate(node.values):
        own = Read(along, 1, offset=-start) if isinstance(start, int) else Read(along)
        reads[position] = [own if axis == along else parallel(axis) for axis in range(rank)]
        start += shape_of(value)[along]
    return reads


def _around_new_axis(node: Node) -> list[Read]:
    rank = len(shape_of(node.output))
    return [parallel(axis) for axis in range(rank) if axis != node.axis % rank]


describe(
    "CONCATENATION",
    "*values",
    shape=_concatenation_shape,
    evaluate=lambda node, *arrays: np.concatenate(arrays, node.axis),
    reads=_concatenation_reads,
    rearrange=renumber_named_axes,
    moves_data=True,
    tracks_elements=True,
    types=ANY_DATA,
    version={F16: 6, DType.INT4: 5, U32: 4, I16: 3, I8: 2},
)


def _pack_shape(node: Node) -> Inferred:
    shape = [agreed(dims) for dims in zip(*map(shape_of, node.values), strict=True)]
    axis = normalize_axis(node.axis, len(shape) + 1)
    return (*shape[:axis], len(node.values), *shape[axis:])


describe(
    "PACK",
    "*values",
    shape=_pack_shape,
    reads=lambda node: dict.fromkeys(range(len(node.values)), _around_new_axis(node)),
    rearrange=lambda node, sources: {},
    evaluate=lambda node, *arrays: np.stack(arrays, node.axis),
    implied_options=lambda node: {"values_count": len(node.values)},
    moves_data=True,
    tracks_elements=True,
    types=NUMBERS,
    version={I8: 2, I16: 3, U32: 4},
)


def _padded_shape(node: Node) -> Inferred:
    amounts = entries(node.paddings)
    expect(all(n >= 0 for n in amounts if isinstance(n, int)), "a padding is negative")
    return tuple(
        None if before is None or after is None else dim + before + after
        for dim, before, after in zip(shape_of(node.x), amounts[::2], amounts[1::2], strict=True)
    )


def _pad(node: Node, x: Array, paddings: Array, value: Array | None = None) -> Array:
    zero = node.output.zero_point
    return np.pad(x, paddings, constant_values=zero if value is None else value.flat[0])


def _pad_reads(node: Node) -> Reads:
    amounts, reads = entries(node.paddings), {}
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if (before, after) != (0, 0):
            is_shifted = isinstance(before, int) and node.kind != "MIRROR_PAD"
            reads[axis] = Read(axis, 1, offset=-hint(before or 0)) if is_shifted else Read(axis)
    return parallel_except(node, reads)


def _rearrange_pad(node: Node, sources: Sources) -> dict[str, Any]:
    pairs = np.reshape(numbers(node.paddings), (-1, 2)).tolist()
    return {"paddings": per_axis(pairs, sources, [0, 0])}


_describe_pad = partial(
    describe,
    shape=_padded_shape,
    reads=_pad_reads,
    rearrange=_rearrange_pad,
    evaluate=_pad,
    moves_data=True,
    types=NUMBERS,
    max_rank=5,
    version={BOOL: 5, rank_above(4): 4, I16: 3, I8: 2},
)
_describe_pad("PAD", "x paddings", bounds=lambda node, x: hull(node, x, (0, 0)))
_describe_pad("PADV2", "x paddings value")
_describe_pad(
    "MIRROR_PAD",
    "x paddings",
    version=INT8_THEN_INT16,
    evaluate=lambda node, x, paddings: np.pad(x, paddings, "symmetric" if node.mode else "reflect"),
)


def _tile_shape(node: Node) -> Inferred:
    counts = zip(shape_of(node.x), entries(node.multiples), strict=True)
    return tuple(None if count is None else dim * count for dim, count in counts)


def _tile_reads(node: Node) -> Reads:
    counts = enumerate(entries(node.multiples))
    return parallel_except(node, {axis: Read(axis) for axis, count in counts if count != 1})


describe(
    "TILE",
    "x multiples",
    shape=_tile_shape,
    reads=_tile_reads,
    rearrange=lambda node, sources: {"multiples": per_axis(numbers(node.multiples), sources, 1)},
    evaluate=lambda node, x, multiples: np.tile(x, multiples.tolist()),
    moves_data=True,
    types=ANY_DATA - {I16} | {STRING},
    version={I8: 3, STRING: 2},
)


def _one_hot_shape(node: Node) -> Inferred:
    shape: list[Dim | None] = list(shape_of(node.indices))
    (depth,) = entries(node.depth)
    shape.insert(normalize_axis(node.axis, len(shape) + 1), depth)
    return tuple(shape)


def _one_hot(node: Node, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    hot = indices[..., None] == np.arange(depth.flat[0])
    return np.moveaxis(np.where(hot, on.flat[0], off.flat[0]), -1, node.axis)


describe(
    "ONE_HOT",
    "indices depth on off",
    shape=_one_hot_shape,
    evaluate=_one_hot,
    exact=True,
    reads=lambda node: {0: _around_new_axis(node)},
)


def _sparse_to_dense(node: Node, indices: Array, shape: Array, values: Array, fill: Array) -> Array:
    expect((indices >= 0).all(), "an index is negative")
    dense = np.full(shape.tolist(), fill.flat[0])
    dense[tuple(indices.reshape(-1, len(shape)).T)] = values
    return dense


describe(
    "SPARSE_TO_DENSE",
    "indices shape updates fill",
    shape=lambda node: tuple(entries(node.shape)),
    evaluate=_sparse_to_dense,
    version={I8: 3, U8: 3, I64: 2},
)
describe("SCATTER_ND", "indices updates shape", shape=lambda node: tuple(entries(node.shape)))
