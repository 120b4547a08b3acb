"""LiteRT as apps get it: XNNPACK, and the builtin kernels for what that leaves out."""

import math

from circle_rewrite.analysis.cost import Work
from circle_rewrite.analysis.memory.sizes import sizes, stored_bytes
from circle_rewrite.ir import Node
from circle_rewrite.ops import mac_count
from circle_rewrite.targets.costs.cmsis_layers import vectors
from circle_rewrite.targets.costs.loops import plain_work

HANDOVER = "handovers"
"""An operator that XNNPACK leaves out cuts its part of the graph in two."""
HANDOVER_NANOSECONDS = 300
MOST_JOINED = 5
_MOST_SPLIT = 4
_LANES = 16


def work(node: Node) -> Work:
    kernel, steps, _ = plain_work(node)
    steps = {**steps, HANDOVER: 1, "read": sum(map(stored_bytes, node.data))}
    if macs := mac_count(node):
        channels = max(math.prod(sizes(node.output)[-1:]), 1)
        steps["vector_macs"] = macs / channels * vectors(channels, _LANES)
    if obstacle := _obstacle(node):
        kernel += f" {obstacle}"
    return Work(kernel, steps)


def _obstacle(node: Node) -> str | None:
    """What keeps XNNPACK from a node of a kind and type that it has."""
    if node.kind == "CONCATENATION" and len(node.inputs) > MOST_JOINED:
        return "wide"
    if node.kind == "SPLIT" and len(node.outputs) > _MOST_SPLIT:
        return "wide"
    if node.kind == "STRIDED_SLICE" and (node.shrink_axis_mask or node.new_axis_mask):
        return "reshaping"
    return None
