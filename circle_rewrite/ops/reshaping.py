"""Operators that change a tensor's shape or element order, and those that report or fill one."""

import math
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Dim, DType, Inferred, Node, Perm, Permuted, product
from circle_rewrite.ir.dims import derived, floor_divide, hint
from circle_rewrite.ops.elementwise import TYPE_CODES
from circle_rewrite.ops.registry import ANY_DATA, INT8_IS_2, describe, rank_above, versions
from circle_rewrite.ops.shapes import (
    NotInferable,
    agreed,
    axes_of,
    broadcast,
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

I8, I16 = DType.INT8, DType.INT16


def _requested_shape(node: Node) -> list[Dim | None]:
    # The kernel only reads the second operand when it is an int32 vector.
    if node.shape and node.shape.dtype is DType.INT32 and len(shape_of(node.shape)) == 1:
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
    version=versions({DType.STRING: 2}),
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
            DType.FLOAT16: 9,
            rank_above(6): 8,
            DType.INT4: 7,
            rank_above(5): 6,
            I16: 5,
            rank_above(4): 4,
            DType.BOOL: 3,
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
    version=versions({I8: 3, DType.BOOL: 2}),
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


_BLOCKS: dict[str, Any] = {"moves_data": True, "types": ANY_DATA - {DType.BOOL, I16}}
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


def _broadcast_to_shape(node: Node) -> Inferred:
    sizes = entries(node.shape)
    own = node.x.shape or () if node.kind == "BROADCAST_TO" else ()
    expect(len(own) <= len(sizes), "it would lower the rank")
    for dim, size in zip(own[::-1], sizes[::-1], strict=False):
        if dim != 1 and size is not None:
            agreed([dim, size])
    return tuple(sizes)


describe(
    "BROADCAST_TO",
    "x shape",
    "BroadcastToOptions",
    shape=_broadcast_to_shape,
    evaluate=lambda node, x, shape: np.broadcast_to(x, shape.tolist()),
    moves_data=True,
    types=ANY_DATA,
    max_rank=8,
    version=versions({DType.FLOAT16: 5, I8: 3, I16: 3}, otherwise=2),
)
describe(
    "FILL",
    "shape value",
    "FillOptions",
    shape=_broadcast_to_shape,
    moves_data=True,
    evaluate=lambda node, shape, value: np.full(shape.tolist(), value),
    types=ANY_DATA - {DType.UINT8},
    version=versions({DType.FLOAT16: 4, I8: 3, I16: 3, DType.BOOL: 2, DType.STRING: 2}),
)


def _broadcast_args_shape(node: Node) -> Inferred:
    (left,), (right,) = shape_of(node.x, 1), shape_of(node.y, 1)
    return (max(left, right) if isinstance(left, int) and isinstance(right, int) else None,)


describe(
    "BROADCAST_ARGS",
    "x y",
    shape=_broadcast_args_shape,
    tracks_elements=True,
    evaluate=lambda node, x, y: np.array(broadcast(tuple(x.tolist()), tuple(y.tolist()))),
)

describe(
    "SHAPE",
    "x",
    "ShapeOptions",
    shape=lambda node: (node.x.rank,),
    dtype=lambda node: DType.INT64 if node.out_type == TYPE_CODES["INT64"] else DType.INT32,
    implied_options=lambda node: {"out_type": TYPE_CODES[node.output.dtype.name]},
    evaluate=lambda node, x: np.array(x.shape),
)
describe(
    "RANK",
    "x",
    "RankOptions",
    shape=lambda node: (),
    dtype=lambda node: DType.INT32,
    evaluate=lambda node, x: x.ndim,
)


def _range_length(start: Any, limit: Any, delta: Any) -> int:
    if isinstance(delta, np.integer):
        return -(-abs(int(limit) - int(start)) // abs(int(delta)))
    return math.ceil(abs((limit - start) / delta))


def _range_shape(node: Node) -> Inferred:
    start, limit, delta = (
        None if (known := known_elements(value)) is None else known.flat[0]
        for value in node.operands
    )
    if start is None or limit is None or delta is None:
        return (None,)
    if all(isinstance(bound, int | np.number) for bound in (start, limit, delta)):
        expect(delta != 0, "the step is zero")
        return (_range_length(start, limit, node.delta.dtype.numpy.type(delta)),)
    if start == 0 and delta == 1:
        return (limit,)
    return (derived(("range", start, limit, delta), [start, limit, delta], 1),)


def _range(node: Node, start: Array, limit: Array, delta: Array) -> Array:
    steps = np.full(_range_length(start.flat[0], limit.flat[0], delta.flat[0]), delta.flat[0])
    steps[:1] = start.flat[0]
    return np.cumsum(steps, dtype=start.dtype)  # The kernel adds the step again and again.


describe(
    "RANGE",
    "start limit delta",
    "RangeOptions",
    shape=_range_shape,
    evaluate=_range,
    version=versions({DType.INT64: 2}),
)
describe("DENSIFY", "x", "DensifyOptions", shape=same_as_input, moves_data=True)
