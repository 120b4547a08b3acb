"""Builds the node that a layout plan describes, unless its kernel would then round differently."""

from collections.abc import Sequence

import numpy as np

from circle_rewrite.ir import Node, Value, hint, product
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.ops.fixed_point import rescale
from circle_rewrite.ops.index_map import IndexMap
from circle_rewrite.ops.registry import BYTES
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
        _require_same_rounding(node, copy, plan)
    if node.kind == "PRELU" and not plan.reorders:
        # Saving a transpose is worth that risk, and saving a reshape is not.
        require(
            _has_channel_slope(copy) or not _has_channel_slope(node),
            "some delegates only take a slope along the last axis",
        )
    return copy


def _require_same_rounding(node: Node, copy: Node, plan: Plan) -> None:
    match node.kind:
        case "REDUCE_PROD":
            require(not plan.reorders, "a quantized product rounds after every factor")
        case "MEAN" if node.x.dtype in BYTES:
            require(
                not _is_spatial_mean(node) and not _is_spatial_mean(copy),
                "an 8-bit mean over height and width has a kernel that rounds differently",
            )
        case "QUANTIZE" if plan.reorders and {node.x.dtype, node.output.dtype} <= BYTES:
            require(
                product(known_shape(node.x)) % node.op.vector_width == 0 or _has_one_rounding(node),
                "the last few elements of an 8-bit QUANTIZE are rounded differently",
            )
        case "PRELU" if node.x.dtype not in BYTES:
            require(
                hint(product(known_shape(node.alpha))) < hint(product(known_shape(node.x))),
                "a 16-bit PRELU gives other results when it does not broadcast",
            )
            require(
                1 not in plan.layouts or not plan.layouts[1].order,
                "a 16-bit PRELU gives other results when its slopes change places",
            )


def _is_spatial_mean(node: Node) -> bool:
    return node.keep_dims and node.x.rank == 4 and named_axes(node) == [1, 2]


def _has_one_rounding(node: Node) -> bool:
    """Whether the vector loop of a change of scale agrees with the loop for what is left over."""
    old, new = node.x.quantization, node.output.quantization
    if not (old and new and old.per_tensor and new.per_tensor and min(old.scale, new.scale) > 0):
        return False
    ratio, steps = old.scale / new.scale, np.arange(-255, 256)
    return ratio >= 1 or (rescale(steps, ratio) == rescale(steps, ratio, round_once=True)).all()


def _has_channel_slope(node: Node) -> bool:
    slope, channels = known_shape(node.alpha), known_shape(node.x)[-1:]
    return product(slope[:-1]) == 1 and slope[-1:] == channels
