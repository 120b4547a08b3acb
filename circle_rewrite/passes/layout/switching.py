"""Building the node that a plan describes."""

from collections.abc import Sequence

from circle_rewrite.ir import Node, Value, product
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.shapes import axes_of
from circle_rewrite.passes.layout.index_map import IndexMap
from circle_rewrite.passes.layout.moves import quantization_after
from circle_rewrite.passes.layout.plan import Plan, result_slots
from circle_rewrite.rewrite import known_shape, require


def switched(b: Emitter, node: Node, plan: Plan, operands: Sequence[Value | None]) -> Node:
    """A copy of the node that works on operands which are rearranged as the plan says."""
    b.like(node, *operands, **plan.changes, quantization=None)
    copy = b.nodes[-1]
    copy.extras = node.extras
    for slot, old, new in zip(result_slots(node), node.outputs, copy.outputs, strict=True):
        layout = plan.layouts.get(slot) or IndexMap(known_shape(old), known_shape(old))
        require(new.shape == layout.target, "the result's shape could no longer be proved")
        new.quantization = quantization_after(old.quantization, layout)
    if node.output.quantization:
        require(node.kind != "REDUCE_PROD", "a quantized product rounds after every factor")
        require(
            _is_spatial_mean(node) == _is_spatial_mean(copy),
            "a quantized mean over height and width has a kernel that rounds differently",
        )
    if node.kind == "PRELU":
        require(
            _has_channel_slope(copy) or not _has_channel_slope(node),
            "delegates only take a slope along the last axis",
        )
    return copy


def _is_spatial_mean(node: Node) -> bool:
    return node.kind == "MEAN" and node.x.rank == 4 and axes_of(node.axes, 4) == [1, 2]


def _has_channel_slope(node: Node) -> bool:
    slope, channels = known_shape(node.alpha), known_shape(node.x)[-1:]
    return product(slope[:-1]) == 1 and slope[-1:] == channels
