"""What has to follow when a user's edit gives a tensor another scale."""

from collections.abc import Mapping

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Quantization, Value, same_quantization
from circle_rewrite.rewrite.refusal import refuse, require

_SAME_SCALE = 1e-5
"""Scales this close are one number, rounded differently."""


def accumulator_scales(node: Node) -> Array | None:
    """The scales that an integer layer's kernel reads its bias with, whatever the bias states."""
    if not node.op.is_layer or not node.bias or not node.bias.dtype.is_integer:
        return None
    data, weights = node.x.quantization, node.filter.quantization
    if not (data and data.per_tensor and weights and weights.scales):
        return None
    return data.scale * np.array(weights.scales)


def bias_in_step(layer: Node, meant: Array) -> Value | None:
    """A bias with the same real numbers at the layer's scales, unless it has those already."""
    scales, bias = accumulator_scales(layer), layer.bias
    if scales is None or are_alike(scales, meant):
        return None
    require(bias.array is not None, f"the bias of {layer} is computed, and needs another scale")
    require(len(meant) in (1, bias.array.size), f"the bias of {layer} has {len(meant)} scales")
    stored = np.rint(bias.array.ravel() * (meant / scales)).reshape(bias.array.shape)
    fits = np.all(np.abs(stored) < np.iinfo(bias.dtype.numpy).max)
    require(fits, f"at the new scale, the bias of {layer} does not fit {bias.dtype}")
    return Value.constant(stored.astype(bias.dtype.numpy), Quantization.of(scales))


def are_alike(first: Array, second: Array) -> bool:
    lengths_fit = len(first) == len(second) or 1 in (len(first), len(second))
    return lengths_fit and np.allclose(first, second, rtol=_SAME_SCALE, atol=0)


def check_readers(rescaled: Mapping[Value, Quantization]) -> None:
    """Refuse where an operator would go on reading a constant with its former scale."""
    for value, new in rescaled.items():
        is_usable = all(0 < scale < np.inf for scale in new.scales)
        require(is_usable, f"the scales of {value.name!r} have to be positive")
        for node, position in value.uses:
            if reason := _obstacle(node, position, value, new):
                refuse(f"{value.name!r} cannot get another scale: {node} {reason}")


def _obstacle(node: Node, position: int, value: Value, new: Quantization) -> str | None:
    op = node.op
    if node.kind == "DEQUANTIZE":
        return None
    if not op.pure:
        takes_floats = op.macs and node.data[0].dtype is DType.FLOAT32 and new.per_tensor
        return None if takes_floats else "may have other constants that depend on it"
    if op.shares_scale and not same_quantization(new, node.output.quantization):
        return "needs the scale of its result"
    if position == op.positions.get("bias"):
        return "adds no zero point" if any(new.zero_points) else None
    if position != op.positions.get("filter"):
        return None if new.per_tensor or value.has_several_scales else "takes only one scale"
    if value.dtype is not DType.UINT8 and any(new.zero_points):
        return "takes weights with a zero point of 0"
    if new.per_tensor:
        return None
    if value.dtype is DType.UINT8:
        return "takes only one scale"
    return None if new.axis == op.filter_axis else f"has channels along axis {op.filter_axis}"
