"""Operators that build a larger tensor: by joining, padding, repeating or scattering."""

from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Dim, DType, Inferred, Node, Perm, Permuted
from circle_rewrite.ops.registry import ANY_DATA, NUMBERS, describe
from circle_rewrite.ops.shapes import (
    agreed,
    entries,
    expect,
    inverse,
    normalize_axis,
    numbers,
    shape_of,
)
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
    versions,
)


def _concatenation_shape(node: Node) -> Inferred:
    shapes = [shape_of(value) for value in node.values]
    axis = normalize_axis(node.axis, len(shapes[0]))
    columns = enumerate(zip(*shapes, strict=True))
    return tuple(sum(dims) if position == axis else agreed(dims) for position, dims in columns)


describe(
    "CONCATENATION",
    "*values",
    "ConcatenationOptions",
    shape=_concatenation_shape,
    evaluate=lambda node, *arrays: np.concatenate(arrays, node.axis),
    permute=lambda node, perm: Permuted({"axis": inverse(perm)[node.axis]}, perm),
    moves_data=True,
    tracks_elements=True,
    types=ANY_DATA,
    version=versions({F16: 6, DType.INT4: 5, U32: 4, I16: 3, I8: 2}),
)


def _pack_shape(node: Node) -> Inferred:
    shape = [agreed(dims) for dims in zip(*map(shape_of, node.values), strict=True)]
    axis = normalize_axis(node.axis, len(shape) + 1)
    return (*shape[:axis], len(node.values), *shape[axis:])


def _pack_permuted(node: Node, perm: Perm) -> Permuted:
    axis = normalize_axis(node.axis, len(perm) + 1)
    shifted = [source + (source >= axis) for source in perm]
    return Permuted({}, (*shifted[:axis], axis, *shifted[axis:]))


describe(
    "PACK",
    "*values",
    "PackOptions",
    shape=_pack_shape,
    permute=_pack_permuted,
    evaluate=lambda node, *arrays: np.stack(arrays, node.axis),
    implied_options=lambda node: {"values_count": len(node.values)},
    moves_data=True,
    tracks_elements=True,
    types=NUMBERS,
    version=versions({I8: 2, I16: 3, U32: 4}),
)


def _padded_shape(node: Node) -> Inferred:
    amounts = entries(node.paddings)
    expect(all(n >= 0 for n in amounts if isinstance(n, int)), "a padding is negative")
    return tuple(
        None if before is None or after is None else dim + before + after
        for dim, before, after in zip(shape_of(node.x), amounts[::2], amounts[1::2], strict=True)
    )


def _pad(node: Node, x: Array, paddings: Array, value: Array | None = None) -> Array:
    zero = node.output.quantization.zero_point if node.output.quantization else 0
    return np.pad(x, paddings, constant_values=zero if value is None else value.flat[0])


def _pad_permuted(node: Node, perm: Perm) -> Permuted:
    return Permuted({"paddings": np.reshape(numbers(node.paddings), (-1, 2))[list(perm)]}, perm)


_PADS: dict[str, Any] = {
    "shape": _padded_shape,
    "permute": _pad_permuted,
    "moves_data": True,
    "max_rank": 5,
}
_PAD_VERSION = versions({BOOL: 5, rank_above(4): 4, I16: 3, I8: 2})
describe(
    "PAD", "x paddings", "PadOptions", evaluate=_pad, types=NUMBERS, version=_PAD_VERSION, **_PADS
)
describe(
    "PADV2",
    "x paddings value",
    "PadV2Options",
    evaluate=_pad,
    types=NUMBERS,
    version=_PAD_VERSION,
    **_PADS,
)
describe(
    "MIRROR_PAD",
    "x paddings",
    "MirrorPadOptions",
    types=NUMBERS,
    version=INT8_THEN_INT16,
    evaluate=lambda node, x, paddings: np.pad(x, paddings, "symmetric" if node.mode else "reflect"),
    **_PADS,
)


def _tile_shape(node: Node) -> Inferred:
    counts = zip(shape_of(node.x), entries(node.multiples), strict=True)
    return tuple(None if count is None else dim * count for dim, count in counts)


def _tile_permuted(node: Node, perm: Perm) -> Permuted:
    multiples = numbers(node.multiples)
    return Permuted({"multiples": [multiples[axis] for axis in perm]}, perm)


describe(
    "TILE",
    "x multiples",
    "TileOptions",
    shape=_tile_shape,
    permute=_tile_permuted,
    evaluate=lambda node, x, multiples: np.tile(x, multiples.tolist()),
    moves_data=True,
    types=ANY_DATA - {I16} | {STRING},
    version=versions({I8: 3, STRING: 2}),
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
    "ONE_HOT", "indices depth on off", "OneHotOptions", shape=_one_hot_shape, evaluate=_one_hot
)


def _sparse_to_dense(node: Node, indices: Array, shape: Array, values: Array, fill: Array) -> Array:
    expect((indices >= 0).all(), "an index is negative")
    dense = np.full(shape.tolist(), fill.flat[0])
    dense[tuple(indices.reshape(-1, len(shape)).T)] = values
    return dense


describe(
    "SPARSE_TO_DENSE",
    "indices shape updates fill",
    "SparseToDenseOptions",
    shape=lambda node: tuple(entries(node.shape)),
    evaluate=_sparse_to_dense,
    version=versions({I8: 3, U8: 3, I64: 2}),
)
describe(
    "SCATTER_ND",
    "indices updates shape",
    "ScatterNdOptions",
    shape=lambda node: tuple(entries(node.shape)),
)
