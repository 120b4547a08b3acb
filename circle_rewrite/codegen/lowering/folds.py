"""Pools, reductions, and the operators that need all of an axis at once."""

import math
from typing import Any

import numpy as np

from circle_rewrite.codegen.layers import AlongAxis, Pool, Reduction
from circle_rewrite.codegen.lowering import moves
from circle_rewrite.codegen.lowering.context import Deferred, Lowering, known, sizes
from circle_rewrite.codegen.lowering.scales import (
    limits,
    requantization,
    require_types,
    scale,
    zero,
)
from circle_rewrite.codegen.lowering.windows import windows_of
from circle_rewrite.codegen.rows import Access, Tensor
from circle_rewrite.ir import DType, Node
from circle_rewrite.ops.axes import named_axes

OPERATIONS = {
    "AVERAGE_POOL_2D": "mean", "MAX_POOL_2D": "max", "L2_POOL_2D": "root_mean_square",
    "MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ALL": "min",
    "REDUCE_ANY": "max",
}  # fmt: skip
_NUMBERS = (DType.FLOAT32, DType.INT8, DType.INT16)


def pool(lowering: Lowering, node: Node) -> None:
    require_types([node.x, node.output], *_NUMBERS[: 1 if node.kind == "L2_POOL_2D" else None])
    batch, *_, channels = sizes(node.x)
    down, across = (window.trimmed()[0] for window in windows_of(node))
    source = lowering.tensor(node.x)
    fold: dict[str, Any] = {
        "operation": OPERATIONS[node.kind],
        "limits": limits(node.output, node.activation),
    }
    if all(each.places == 1 and each.taps - each.before >= each.size for each in (down, across)):
        _add_reduction(lowering, node, source, batch, channels, fold)
        return
    if down.is_point:
        down, across = across, down
    rows = batch * down.places
    layer = Pool(
        inputs=[Access(source, batch * down.size, down.rows(batch), is_window=True)],
        outputs=[Access.by_row(lowering.new(node.output, rows), rows)],
        channels=channels,
        width=across.size,
        window_width=across.taps,
        stride=across.stride,
        padding=across.before,
        pixels=across.places,
        **fold,
    )
    lowering.add(layer, node)


def reduction(lowering: Lowering, node: Node) -> None:
    operation = OPERATIONS[node.kind]
    selects = operation in ("max", "min")
    require_types([node.x, node.output], *_NUMBERS, *([DType.BOOL, DType.INT32] if selects else []))
    known(node.axes, "list of axes")
    shape, source = sizes(node.x), lowering.tensor(node.x)
    axes = [axis for axis in named_axes(node) if shape[axis] > 1]
    first, end = (axes[0], axes[-1] + 1) if axes else (len(shape), len(shape))
    count, channels = math.prod(shape[axis] for axis in axes), math.prod(shape[end:])
    if count != math.prod(shape[first:end]):  # The axes are not neighbours.
        positions = np.arange(source.size).reshape(shape)
        gathered = np.moveaxis(positions, axes, range(end - len(axes), end))
        source = moves.materialize(lowering, Deferred((source,), gathered), "TRANSPOSE", node.name)
    fold: dict[str, Any] = {"operation": operation, "limits": limits(node.output)}
    if not selects and not node.x.dtype.is_float:
        scaling = requantization(scale(node.x) / scale(node.output), zero(node.output))
        if operation == "mean":  # The division goes into the multiplier.
            bits = min(count.bit_length() - 1, 31 + int(scaling.shifts))
            multiplier = (scaling.multipliers << bits) // count
            scaling = scaling._replace(multipliers=multiplier, shifts=scaling.shifts - bits)
        fold.update(operation="sum", offset=-zero(node.x) * count, requantization=scaling)
    _add_reduction(lowering, node, source, source.size // (count * channels), channels, fold)


def _add_reduction(
    lowering: Lowering, node: Node, source: Tensor, groups: int, channels: int, fold: dict[str, Any]
) -> None:
    """The middle axis of [groups, count, channels] goes. Rows are taken as they are written."""
    count, rows = source.size // (groups * channels), source.rows
    if groups % rows and (rows % groups or count % (rows // groups)):
        rows = 1
    parts = max(rows // groups, 1)
    result = lowering.new(node.output, rows // parts)

    def layer(rows: int, parts: int) -> Reduction:
        outputs = [Access(result, rows // parts, np.arange(rows)[:, None] // parts)]
        if parts > 1:
            dtype = DType.FLOAT32 if source.dtype.is_float else DType.INT32
            outputs.append(Access.whole(Tensor(f"{node.name} so far", dtype, channels), rows))
        return Reduction(
            inputs=[Access.by_row(source, rows)],
            outputs=outputs,
            channels=channels,
            groups=groups * parts // rows,
            count=count // parts,
            parts=parts,
            **fold,
        )

    lowering.add(layer(rows, parts), node, layer(1, 1))


def along_axis(lowering: Lowering, node: Node) -> None:
    """Softmaxes, L2_NORMALIZATION, ARG_MAX, ARG_MIN and CUMSUM."""
    shape, axis = sizes(node.x) or (1,), -1
    if "axis" in node.op.positions:
        known(node.axis, "axis")
        (axis,) = named_axes(node) or [0]
    axis %= len(shape)
    groups = math.prod(shape[:axis])
    rows = lowering.rows_for(node.x, groups)
    source, result = lowering.tensor(node.x), lowering.new(node.output, rows)

    def layer(rows: int) -> AlongAxis:
        return AlongAxis(
            inputs=[Access.by_row(source, rows)],
            outputs=[Access.by_row(result, rows)],
            node=node,
            groups=groups // rows,
            count=shape[axis],
            channels=math.prod(shape[axis + 1 :]),
        )

    lowering.add(layer(rows), node, layer(1))
