"""Operators that read or write at positions which an operand gives."""

from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Inferred, Node, Read, Reads
from circle_rewrite.ops.axes import named_axes, parallel, renumber_named_axes
from circle_rewrite.ops.registry import ANY_DATA, describe
from circle_rewrite.ops.shapes import (
    NotInferable,
    expect,
    normalize_axis,
    same_as_input,
    shape_of,
    stored_dtypes,
)
from circle_rewrite.ops.versions import BOOL, I8, I16, STRING


def _gather_shape(node: Node) -> Inferred:
    shape, indices = shape_of(node.x), shape_of(node.indices)
    axis = normalize_axis(node.axis, len(shape))
    batch_dims = node.batch_dims + (len(indices) if node.batch_dims < 0 else 0)
    expect(0 <= batch_dims <= min(axis, len(indices)), "batch_dims is out of range")
    return shape[:axis] + indices[batch_dims:] + shape[axis + 1 :]


def _checked(indices: Array) -> Array:
    expect((indices >= 0).all(), "an index is negative")  # NumPy would count from the end.
    return indices.astype(np.int64)


def _gather(node: Node, x: Array, indices: Array) -> Any:
    if node.batch_dims:
        raise NotInferable
    return np.take(x, _checked(indices), node.axis)


def _gather_reads(node: Node) -> Reads:
    if node.batch_dims:
        return {}
    (along,), added = named_axes(node), len(shape_of(node.indices))
    before, after = range(along), range(along + added, len(shape_of(node.output)))
    data = [*map(parallel, before), Read(), *map(parallel, after)]
    return {0: data, 1: [parallel(along + axis) for axis in range(added)]}


def _int16_indices(node: Node) -> bool:
    return node.indices.dtype is I16


describe(
    "GATHER",
    "x indices",
    shape=_gather_shape,
    evaluate=_gather,
    reads=_gather_reads,
    rearrange=lambda node, new: None if node.batch_dims else renumber_named_axes(node, new),
    types=ANY_DATA | {STRING},
    version={
        DType.INT4: 7,
        _int16_indices: 6,
        lambda node: node.batch_dims: 5,
        I16: 4,
        BOOL: 3,
        I8: 2,
    },
    moves_data=True,
    tracks_elements=True,
)


def _gather_nd_shape(node: Node) -> Inferred:
    *outer, depth = shape_of(node.indices)
    if not isinstance(depth, int):
        raise NotInferable
    return (*outer, *shape_of(node.x)[depth:])


describe(
    "GATHER_ND",
    "x indices",
    shape=_gather_nd_shape,
    moves_data=True,
    evaluate=lambda node, x, indices: x[tuple(np.moveaxis(_checked(indices), -1, 0))],
    types=ANY_DATA | {STRING},
    version={BOOL: 5, _int16_indices: 4, I16: 3, STRING: 2},
)
describe(
    "EMBEDDING_LOOKUP",
    "indices x",
    dtype=stored_dtypes,
    reads=lambda node: {0: [parallel(0)]},
    shape=lambda node: shape_of(node.indices, 1) + shape_of(node.x)[1:],
)
describe(
    "DYNAMIC_UPDATE_SLICE", "x update begin", shape=same_as_input, pure=False, shares_scale=True
)  # It may write into its operand.
