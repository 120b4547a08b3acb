"""LiteRT as apps get it: XNNPACK, and the builtin kernels for what that leaves out."""

import math

from circle_rewrite.analysis.cost import Work
from circle_rewrite.analysis.memory.sizes import elements, sizes, stored_bytes
from circle_rewrite.ir import DType, Node, hint
from circle_rewrite.ops import mac_count
from circle_rewrite.ops.index_map import Order
from circle_rewrite.targets.costs.cmsis_layers import vectors
from circle_rewrite.targets.costs.loops import is_countable, plain_work

HANDOVER = "handovers"
"""An operator that XNNPACK leaves out cuts its part of the graph in two."""
HANDOVER_NANOSECONDS = 300
MOST_JOINED = 5
_MOST_SPLIT = 4
_LANES = 16
_TILE_ROW_BYTES = 32


def work(node: Node) -> Work:
    kernel, steps, _ = plain_work(node)
    steps = {**steps, HANDOVER: 1, "read": sum(map(stored_bytes, node.data))}
    if macs := mac_count(node):
        channels = max(math.prod(sizes(node.output)[-1:]), 1)
        steps["vector_macs"] = macs / channels * vectors(channels, _LANES)
    if node.kind == "TRANSPOSE" and is_countable(node):
        steps["narrow_rows"] = _narrow_rows(node)
    if obstacle := _obstacle(node):
        kernel += f" {obstacle}"
    is_layer = node.op.is_layer and not node.pinned  # A pinned one may lack its operands.
    if is_layer and node.x.dtype is DType.INT8 and node.filter.dtype is DType.INT4:
        kernel += " int4"
        steps["weights"] = elements(node.filter)
    return Work(kernel, steps)


def _narrow_rows(node: Node) -> int:
    """A transpose works in square tiles, and writes a shorter row of its result in pieces."""
    shape, perm = sizes(node.x), node.perm.array
    if perm is None or 0 in shape:
        return 0
    factors, order = Order.of(shape, [axis % len(shape) for axis in perm.tolist()])
    if not order or order[-1] == len(order) - 1:
        return 0
    length = hint(factors[order[-1]])
    is_narrow = node.x.dtype.bytes_for(length) < _TILE_ROW_BYTES
    return math.prod(shape) // length if is_narrow else 0


def _obstacle(node: Node) -> str | None:
    """What keeps XNNPACK from a node of a kind and type that it has."""
    if node.kind == "CONCATENATION" and len(node.inputs) > MOST_JOINED:
        return "wide"
    if node.kind == "SPLIT" and len(node.outputs) > _MOST_SPLIT:
        return "wide"
    if node.kind == "STRIDED_SLICE" and (node.shrink_axis_mask or node.new_axis_mask):
        return "reshaping"
    return None
