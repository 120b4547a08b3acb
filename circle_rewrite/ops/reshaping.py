"""Operators that change a tensor's shape or element order."""

import math
from functools import partial
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Dim, DType, Inferred, Node, Read, Reads, Sources, product
from circle_rewrite.ir.dims import floor_divide, hint
from circle_rewrite.ops.axes import (
    along_named_axes,
    parallel,
    parallel_except,
    renumber_named_axes,
    same_with_named_axes,
)
from circle_rewrite.ops.registry import ANY_DATA, DESCRIBED, describe
from circle_rewrite.ops.shapes import (
    NotInferable,
    agreed,
    entries,
    exact_quotient,
    expect,
    inverse,
    known_elements,
    normalize_axis,
    numbers,
    same_as_input,
    shape_of,
)
from circle_rewrite.ops.versions import BOOL, F16, I8, I16, I32, STRING, rank_above


def _requested_shape(node: Node) -> list[Dim | None]:
    # The kernel only reads the second operand when it is an int32 vector.
    if node.shape and node.shape.dtype is I32 and len(shape_of(node.shape)) == 1:
        return entries(node.shape)
    if node.new_shape is None:
        raise NotInferable
    return [] if node.new_shape == (0,) else list(node.new_shape)  # Old files spell a scalar so.


def _reshape_shape(node: Node) -> Inferred:
    requested = _requested_shape(node)
    dims = [None if dim == -1 else dim for dim in requested]
    if node.x.shape is None or dims.count(None) > 1:
        return tuple(dims)
    total, given = product(node.x.shape), product(dim for dim in dims if dim is not None)
    if None in dims and given != 0:
        dims[dims.index(None)] = missing = floor_divide(total, given)
        given = given * missing
    if isinstance(total, int) and isinstance(given, int):
        expect(total == given, f"{total} elements do not fit the shape {requested}")
    return tuple(dims)


def _to_result_shape(node: Node, x: Array, *_: Array) -> Array:
    return x.reshape([hint(dim) for dim in shape_of(node.output)])


def _squeeze_shape(node: Node) -> Inferred:
    shape = shape_of(node.x)
    if node.squeeze_dims:
        axes = {normalize_axis(axis, len(shape)) for axis in node.squeeze_dims}
        agreed([1, *(shape[axis] for axis in axes)])
        return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)
    if not all(isinstance(dim, int) for dim in shape):
        raise NotInferable  # An unknown size is dropped whenever it happens to be 1.
    return tuple(dim for dim in shape if dim != 1)


def _expand_dims_shape(node: Node) -> Inferred:
    shape = shape_of(node.x)
    (axis,) = numbers(node.axis)
    axis = normalize_axis(axis, len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


def _reshape_reads(node: Node) -> Reads:
    """An axis is kept if it has its size and as many elements before it, or after it."""
    old, new = shape_of(node.x), shape_of(node.output)
    reads, free = [], list(range(len(new)))
    for axis, size in enumerate(old):
        before, after = product(old[:axis]), product(old[axis + 1 :])
        alike = (i for i in free if new[i] == size)
        kept = [i for i in alike if product(new[:i]) == before or product(new[i + 1 :]) == after]
        reads.append(parallel(kept[0]) if kept else Read())
        free = list(range(kept[0] + 1, len(new))) if kept else free
    return {0: reads}


_reshape = partial(
    describe, evaluate=_to_result_shape, reads=_reshape_reads, moves_data=True, tracks_elements=True
)
_reshape("RESHAPE", "x shape?", shape=_reshape_shape, max_rank=8)
_reshape("SQUEEZE", "x", shape=_squeeze_shape, version={STRING: 2})
_reshape("EXPAND_DIMS", "x axis", shape=_expand_dims_shape)
RESHAPES = frozenset(name for name, op in DESCRIBED.items() if op.reads is _reshape_reads)
"""The result has the bytes of the first operand."""


def _transpose_shape(node: Node) -> Inferred:
    shape_of(node.perm, 1)
    shape = (None,) * len(entries(node.perm)) if node.x.shape is None else node.x.shape
    if known_elements(node.perm) is None:
        return (None,) * len(shape)
    perm = [normalize_axis(axis, len(shape)) for axis in numbers(node.perm)]
    expect(sorted(perm) == list(range(len(shape))), f"{perm} does not permute rank {len(shape)}")
    return tuple(shape[axis] for axis in perm)


def _transpose_reads(node: Node) -> Reads:
    perm = numbers(node.perm)
    return {0: [parallel(axis) for axis in inverse([source % len(perm) for source in perm])]}


describe(
    "TRANSPOSE",
    "x perm",
    shape=_transpose_shape,
    reads=_transpose_reads,
    evaluate=lambda node, x, perm: x.transpose(perm.tolist()),
    moves_data=True,
    tracks_elements=True,
    types=ANY_DATA,
    max_rank=6,
    version={
        F16: 9,
        rank_above(6): 8,
        DType.INT4: 7,
        rank_above(5): 6,
        I16: 5,
        rank_above(4): 4,
        BOOL: 3,
        I8: 2,
    },
)


def _rearrange_reverse(node: Node, sources: Sources) -> dict[str, Any] | None:
    axes = renumber_named_axes(node, sources)["axes"]
    # The kernel only reverses axes that are next to each other.
    return {"axes": axes} if not axes or axes[-1] - axes[0] < len(axes) else None


describe(
    "REVERSE_V2",
    "x axes",
    shape=same_with_named_axes,
    evaluate=lambda node, x, axes: np.flip(x, axes.ravel().tolist()),
    reads=along_named_axes,
    rearrange=_rearrange_reverse,
    moves_data=True,
    tracks_elements=True,
    types=ANY_DATA,
    version={I8: 3, BOOL: 2},
)


def _space_to_depth_shape(node: Node) -> Inferred:
    (batch, height, width, depth), block = shape_of(node.x, 4), node.block_size
    return batch, exact_quotient(height, block), exact_quotient(width, block), depth * block * block


def _space_to_depth(node: Node, x: Array) -> Array:
    (batch, height, width, depth), block = x.shape, node.block_size
    tiles = x.reshape(batch, height // block, block, width // block, block, depth)
    return _to_result_shape(node, tiles.swapaxes(2, 3))


def _depth_to_space_shape(node: Node) -> Inferred:
    (batch, height, width, depth), block = shape_of(node.x, 4), node.block_size
    return batch, height * block, width * block, exact_quotient(depth, block * block)


def _depth_to_space(node: Node, x: Array) -> Array:
    tiles = x.reshape(*x.shape[:3], node.block_size, node.block_size, -1)
    return _to_result_shape(node, tiles.swapaxes(2, 3))


def _block_reads(node: Node) -> Reads:
    size = node.block_size
    span, repeat = (size, 1) if node.kind == "SPACE_TO_DEPTH" else (1, size)
    return {0: [parallel(0), *(Read(axis, span, span, 0, repeat) for axis in (1, 2)), Read(3)]}


_in_blocks = partial(describe, moves_data=True, nhwc_only=True, types=ANY_DATA - {BOOL, I16})
_with_depth = partial(_in_blocks, reads=_block_reads, version={I8: 2})
_with_depth("SPACE_TO_DEPTH", "x", shape=_space_to_depth_shape, evaluate=_space_to_depth)
_with_depth("DEPTH_TO_SPACE", "x", shape=_depth_to_space_shape, evaluate=_depth_to_space)


def _space_batch_shape(node: Node) -> Inferred:
    batch, *rest = shape_of(node.x)
    blocks, margins = numbers(node.block_shape), entries(node.inputs[2])  # type: ignore[arg-type]
    expect(len(margins) == 2 * len(blocks) <= 2 * len(rest), "the block does not fit the input")
    to_batch = node.kind == "SPACE_TO_BATCH_ND"
    spatial: list[Dim | None] = []
    for size, block, before, after in zip(rest, blocks, margins[::2], margins[1::2], strict=False):
        if before is None or after is None:
            spatial.append(None)
        else:
            margin = before + after
            spatial.append(
                exact_quotient(size + margin, block) if to_batch else size * block - margin
            )
    count = math.prod(blocks)
    return (
        batch * count if to_batch else exact_quotient(batch, count),
        *spatial,
        *rest[len(blocks) :],
    )


def _space_batch_reads(node: Node) -> Reads:
    return parallel_except(
        node, {axis: Read(axis) for axis in range(1 + len(entries(node.block_shape)))}
    )


_with_batch = partial(
    _in_blocks,
    shape=_space_batch_shape,
    reads=_space_batch_reads,
    version={I16: 4, lambda node: node.x.rank != 4: 3, I8: 2},
)
_with_batch("SPACE_TO_BATCH_ND", "x block_shape paddings", bounds=None)
_with_batch("BATCH_TO_SPACE_ND", "x block_shape crops")

describe("DENSIFY", "x", shape=same_as_input, moves_data=True)
