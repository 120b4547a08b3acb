"""Operators that only move elements, as the slices, tiles and transposes that accelerators have."""

import math
from functools import partial, reduce

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Value
from circle_rewrite.ops.shapes import normalize_axis, only_axis
from circle_rewrite.passes.lowering import lowering
from circle_rewrite.passes.lowering.merge_axes import (
    accepted,
    in_the_middle,
    isolating,
    sliced,
    tiled,
    transposed,
    viewed_as,
)
from circle_rewrite.passes.shared.parts import join_axis
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    SAME_SCALE,
    Builder,
    Const,
    Pass,
    Var,
    refuse,
    require,
    static_shape,
)
from circle_rewrite.rewrite import operators as op

lower_data_movement = Pass(
    "lower_data_movement",
    "Gathers, broadcasts and block shuffles that the target lacks become slices, tiles and "
    "transposes.",
)

_MOST_SLICES = 16

x, indices = Var("x"), Const("indices")


_rule = partial(lowering, into=lower_data_movement, quantized=SAME_SCALE)


@_rule(op.Gather(x, indices, axis=Var("axis")) | op.GatherNd(x, indices))
def gather_as_slices(b: Builder, x: Value, indices: Array, axis: int | None) -> list[Value]:
    """gather(x, constant) → a slice for each evenly spaced run of indices, concatenated"""
    x, axis, positions = _along_one_axis(b, x, indices, axis)
    parts = [sliced(b, x, {axis: run}) for run in _evenly_spaced_runs(positions)]
    return accepted(b, b.Concatenation(*parts, axis=axis) if parts[1:] else parts[0])


@_rule(op.GatherNd(x, indices))
def gather_nd_as_gather(b: Builder, x: Value, indices: Array) -> list[Value]:
    """gather_nd(x, constant) → gather(x with the indexed axes merged, flat indices)"""
    x, axis, positions = _along_one_axis(b, x, indices, None)
    return accepted(b, b.Gather(x, positions, axis=axis))


def _along_one_axis(
    b: Builder, x: Value, indices: Array, axis: int | None
) -> tuple[Value, int, Array]:
    """A GATHER, or with no axis a GATHER_ND, as a view, its axis and positions along that."""
    shape = static_shape(x)
    require(indices.size, "the result is empty")
    if axis is None:
        depth = indices.shape[-1]
        limits, rows = shape[:depth], indices.reshape(-1, depth)
        x, axis = viewed_as(b, x, [math.prod(limits), *shape[depth:]]), 0
    else:
        axis = normalize_axis(axis, len(shape))
        limits, rows = (shape[axis],), indices.reshape(-1, 1)
    require(((rows >= 0) & (rows < limits)).all(), "an index is out of range")
    return *isolating(b, x, axis), np.ravel(np.ravel_multi_index(tuple(rows.T), limits))


def _evenly_spaced_runs(positions: Array) -> list[range]:
    runs: list[range] = []
    while positions.size:
        if len(runs) == _MOST_SLICES:
            refuse(f"it would take more than {_MOST_SLICES} slices")
        steps = np.diff(positions)
        step = max(int(steps[0]), 1) if steps.size else 1
        count = 1 + int(np.argmin(np.append(steps == step, False)))
        runs.append(range(int(positions[0]), int(positions[count - 1]) + 1, step))
        positions = positions[count:]
    return runs


@_rule(op.BroadcastTo(x, ...))
def broadcast_as_tile(b: Builder, x: Value) -> list[Value]:
    """broadcast_to(x, shape) → tile(x)"""
    result, shape = static_shape(b.result), static_shape(x)
    shape = (1,) * (len(result) - len(shape)) + shape
    multiples = [wanted if size == 1 else 1 for size, wanted in zip(shape, result, strict=True)]
    return accepted(b, tiled(b, viewed_as(b, x, shape), multiples))


@_rule(op.ResizeNearestNeighbor(x, Var("size"), half_pixel_centers=ANY))
def nearest_as_tile(b: Builder, x: Value) -> list[Value]:
    """resize_nearest_neighbor(x) by whole factors → each row and column repeated by tile"""
    (batch, height, width, depth), result = static_shape(x), static_shape(b.result)
    for size, wanted in zip((height, width), result[1:3], strict=True):
        require(size and wanted and wanted % size == 0, "it does not enlarge by a whole factor")
        # The kernel finds each source in float32, which is not always the exact one.
        centres = np.arange(wanted, dtype=np.float32) + 0.5 * b.root.half_pixel_centers
        sources = np.floor(centres * (np.float32(size) / np.float32(wanted)))
        require((sources == np.arange(wanted) // (wanted // size)).all(), "it repeats unevenly")
    x = viewed_as(b, x, [batch * height, 1, width, 1, depth])
    return accepted(b, tiled(b, x, [1, result[1] // height, 1, result[2] // width, 1]))


@_rule((op.DepthToSpace | op.SpaceToDepth)(x, block_size=Var("block")))
def blocks_as_transpose(b: Builder, x: Value, block: int) -> list[Value]:
    """depth_to_space(x) or space_to_depth(x) → a transpose of a view"""
    batch, height, width, depth = static_shape(x)
    if b.root.kind == "DEPTH_TO_SPACE":
        shape = [batch * height, width, block, depth // block]
    else:
        shape = [batch * height // block, block, width // block, block * depth]
    return accepted(b, transposed(b, x, shape, [0, 2, 1, 3]))


@lowering((op.ArgMax | op.ArgMin).any("node"), into=lower_data_movement, quantized=ANY_SCALE)
def arg_max_on_last_axis(b: Builder, node: Node) -> list[Value]:
    """arg_max(x, axis) → arg_max(transpose(x), -1)"""
    outer, size, inner = in_the_middle(static_shape(node.x), only_axis(node))
    x = transposed(b, node.x, [outer, size, inner], [0, 2, 1])
    return accepted(b, b.like(node, viewed_as(b, x, [1, outer, inner, size]), axis=3))


@lowering(op.Pack.any("node"), into=lower_data_movement)
def pack_as_sum(b: Builder, node: Node) -> list[Value]:
    """pack(x, y) → x * [1, 0] + y * [0, 1], for int32, which an NPU computes on but cannot join"""
    require(node.output.dtype is DType.INT32, f"it is {node.output.dtype}")
    require(len(node.values) <= _MOST_SLICES, "it has too many operands")
    outer, count, inner = in_the_middle(static_shape(node.output), join_axis(node))
    places = np.eye(count).reshape(count, 1, 1, count, 1)
    views = [viewed_as(b, value, [1, outer, 1, inner]) for value in node.values]
    return accepted(b, reduce(b.Add, map(b.Mul, views, places)))
