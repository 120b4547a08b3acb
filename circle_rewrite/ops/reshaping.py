"""Operators that change a tensor's shape or element order."""

import math
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Dim, DType, Inferred, Node, Perm, Permuted, product
from circle_rewrite.ir.dims import floor_divide, hint
from circle_rewrite.ops.registry import ANY_DATA, describe
from circle_rewrite.ops.shapes import (
    NotInferable,
    agreed,
    axes_of,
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
from circle_rewrite.ops.versions import (
    BOOL,
    F16,
    I8,
    I16,
    I32,
    INT8_IS_2,
    STRING,
    rank_above,
    versions,
)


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


_RESHAPES: dict[str, Any] = {
    "evaluate": _to_result_shape,
    "moves_data": True,
    "tracks_elements": True,
}
describe("RESHAPE", "x shape?", "ReshapeOptions", shape=_reshape_shape, max_rank=8, **_RESHAPES)
describe(
    "SQUEEZE",
    "x",
    "SqueezeOptions",
    shape=_squeeze_shape,
    version=versions({STRING: 2}),
    **_RESHAPES,
)
describe("EXPAND_DIMS", "x axis", "ExpandDimsOptions", shape=_expand_dims_shape, **_RESHAPES)


def _transpose_shape(node: Node) -> Inferred:
    shape_of(node.perm, 1)
    shape = (None,) * len(entries(node.perm)) if node.x.shape is None else node.x.shape
    if known_elements(node.perm) is None:
        return (None,) * len(shape)
    perm = [normalize_axis(axis, len(shape)) for axis in numbers(node.perm)]
    expect(sorted(perm) == list(range(len(shape))), f"{perm} does not permute rank {len(shape)}")
    return tuple(shape[axis] for axis in perm)


describe(
    "TRANSPOSE",
    "x perm",
    "TransposeOptions",
    shape=_transpose_shape,
    evaluate=lambda node, x, perm: x.transpose(perm.tolist()),
    moves_data=True,
    tracks_elements=True,
    types=ANY_DATA,
    max_rank=6,
    version=versions(
        {
            F16: 9,
            rank_above(6): 8,
            DType.INT4: 7,
            rank_above(5): 6,
            I16: 5,
            rank_above(4): 4,
            BOOL: 3,
            I8: 2,
        }
    ),
)


def _reverse_permuted(node: Node, perm: Perm) -> Permuted | None:
    axes = sorted(inverse(perm)[axis] for axis in axes_of(node.axes, len(perm)))
    # The kernel only reverses axes that are next to each other.
    return Permuted({"axes": axes}, perm) if not axes or axes[-1] - axes[0] < len(axes) else None


describe(
    "REVERSE_V2",
    "x axes",
    "ReverseV2Options",
    shape=same_as_input,
    evaluate=lambda node, x, axes: np.flip(x, axes.ravel().tolist()),
    permute=_reverse_permuted,
    moves_data=True,
    tracks_elements=True,
    types=ANY_DATA,
    version=versions({I8: 3, BOOL: 2}),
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


_BLOCKS: dict[str, Any] = {"moves_data": True, "types": ANY_DATA - {BOOL, I16}}
describe(
    "SPACE_TO_DEPTH",
    "x",
    "SpaceToDepthOptions",
    shape=_space_to_depth_shape,
    evaluate=_space_to_depth,
    version=INT8_IS_2,
    **_BLOCKS,
)
describe(
    "DEPTH_TO_SPACE",
    "x",
    "DepthToSpaceOptions",
    shape=_depth_to_space_shape,
    evaluate=_depth_to_space,
    version=INT8_IS_2,
    **_BLOCKS,
)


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


_SPACE_BATCH_VERSION = versions({I16: 4, lambda node: node.x.rank != 4: 3, I8: 2})
describe(
    "SPACE_TO_BATCH_ND",
    "x block_shape paddings",
    "SpaceToBatchNDOptions",
    shape=_space_batch_shape,
    version=_SPACE_BATCH_VERSION,
    **_BLOCKS,
)
describe(
    "BATCH_TO_SPACE_ND",
    "x block_shape crops",
    "BatchToSpaceNDOptions",
    shape=_space_batch_shape,
    version=_SPACE_BATCH_VERSION,
    **_BLOCKS,
)


describe("DENSIFY", "x", "DensifyOptions", shape=same_as_input, moves_data=True)
