"""Moves whose positions are only known at run time, and bilinear resizing."""

import math

import numpy as np

from circle_rewrite.codegen.layers import Bilinear, Block, Gather
from circle_rewrite.codegen.lowering.context import Lowering, require, sizes
from circle_rewrite.codegen.lowering.elementwise import add_loop
from circle_rewrite.codegen.lowering.patterns import pattern_of
from circle_rewrite.codegen.lowering.scales import require_types
from circle_rewrite.codegen.rows import Access
from circle_rewrite.ir import Array, DType, Node, Value
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.shapes import normalize_axis

_ONE = 1 << 10
"""The weight of a whole pixel in integer resizing."""


def gather(lowering: Lowering, node: Node) -> None:
    """GATHER, GATHER_ND and EMBEDDING_LOOKUP."""
    require_types([node.indices], DType.INT32, DType.INT64, DType.INT16)
    shape, index_shape = sizes(node.x), sizes(node.indices)
    axis = normalize_axis(node.axis, len(shape)) if node.kind == "GATHER" else 0
    end = axis + (index_shape[-1] if node.kind == "GATHER_ND" else 1)
    batch_axes = node.options.get("batch_dims", 0)
    batch = math.prod(index_shape[:batch_axes])
    picked = node.output
    if picked.dtype is not node.x.dtype:
        picked = Value(node.name, node.x.dtype, picked.shape, node.x.quantization)
    layer = Gather(
        inputs=[Access.by_row(lowering.tensor(v), batch) for v in (node.x, node.indices)],
        outputs=[Access.by_row(lowering.new(picked, batch), batch)],
        greatest=tuple(size - 1 for size in shape[axis:end]),
        strides=_strides(shape)[axis:end],
        groups=math.prod(shape[:axis]) // batch,
        count=math.prod(index_shape) // (batch * (end - axis)),
        run=math.prod(shape[end:]),
    )
    lowering.add(layer, node)
    if picked is not node.output:
        real = Emitter().Dequantize(picked)
        assert real.producer
        real.name = node.name
        add_loop(lowering, (real.producer,))
        lowering.tensors[node.output] = lowering.tensors[real]


def block(lowering: Lowering, node: Node) -> None:
    """SLICE and DYNAMIC_UPDATE_SLICE."""
    require_types([node.begin], DType.INT32, DType.INT64)
    is_update = node.kind == "DYNAMIC_UPDATE_SLICE"
    shape, part = sizes(node.x), sizes(node.update if is_update else node.output)
    greatest = tuple(np.subtract(shape, part).tolist())
    require(min(greatest) >= 0, "the block is larger than the tensor")
    places = np.arange(math.prod(shape)).reshape(shape)[tuple(map(slice, part))].ravel()
    ends = np.arange(len(places)), places
    operands = [node.x, node.begin, node.update] if is_update else [node.x, node.begin]
    layer = Block(
        inputs=[Access.whole(lowering.tensor(value)) for value in operands],
        outputs=[Access.whole(lowering.new(node.output))],
        greatest=greatest,
        strides=_strides(shape),
        pattern=pattern_of(*(ends[::-1] if is_update else ends)),
    )
    lowering.add(layer, node)


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def bilinear(lowering: Lowering, node: Node) -> None:
    require_types([node.x, node.output], DType.FLOAT32, DType.INT8)
    (batch, height, width, channels), (_, rows, pixels, _) = sizes(node.x), sizes(node.output)
    pairs, row_weights = _neighbours(node, height, rows)
    columns, column_weights = _neighbours(node, width, pixels)
    index = (pairs + np.arange(batch)[:, None, None] * height).reshape(-1, 2)
    layer = Bilinear(
        inputs=[Access(lowering.tensor(node.x), batch * height, index, is_window=True)],
        outputs=[Access.by_row(lowering.new(node.output, batch * rows), batch * rows)],
        channels=channels,
        columns=columns,
        column_weights=column_weights,
        row_weights=np.tile(row_weights, batch),
    )
    lowering.add(layer, node)


def _neighbours(node: Node, old: int, new: int) -> tuple[Array, Array]:
    """For each new position, the two old ones around it, and the weight of the second."""
    corners, halves = int(node.align_corners and new > 1), int(node.half_pixel_centers)
    places: Array
    if node.x.dtype.is_float:
        ratio, half = np.float32(old - corners) / np.float32(new - corners), np.float32(halves / 2)
        places, unit = (np.arange(new, dtype=np.float32) + half) * ratio - half, 1
    else:
        step = (_ONE * (old - corners) + (new - corners) // 2) // (new - corners)
        places, unit = np.arange(new) * step + halves * (step // 2 - _ONE // 2), _ONE
    pairs = np.stack([places // unit, -(-places // unit)], axis=1).clip(0, old - 1)
    weights = places - pairs[:, 0] * unit
    return pairs.astype(np.int32), weights.astype(np.float32 if unit == 1 else np.int32)
