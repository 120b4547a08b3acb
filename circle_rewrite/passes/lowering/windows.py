"""Gives a convolution explicit padding, or shorter axes, where a target's kernels need that."""

from circle_rewrite.ir import Node, Padding, Value, hint
from circle_rewrite.ops.spatial import same_padding, spans, window_axes
from circle_rewrite.passes.linear.windows import padding_before
from circle_rewrite.passes.lowering import lowering, require_supported
from circle_rewrite.passes.lowering.layers import simplify_layers
from circle_rewrite.passes.shared.channels import concatenated
from circle_rewrite.rewrite import ANY_SCALE, Builder, Session, require, static_shape
from circle_rewrite.rewrite.operators import Conv2D, DepthwiseConv2D
from circle_rewrite.targets.checks.esp_nn import esp_nn
from circle_rewrite.targets.checks.vendor_kernels import LONGEST_AXIS
from circle_rewrite.targets.target import ESP_NN, Target

_rule = lowering((Conv2D | DepthwiseConv2D).any("layer"), into=simplify_layers, quantized=ANY_SCALE)


@_rule
def pad_explicitly(b: Builder, layer: Node) -> Value:
    """conv(x, SAME) → conv(pad(x), VALID)"""
    require(layer.padding == Padding.SAME, "it pads nothing")
    result = b.like(layer, _padded(b, layer, _margins(layer)), padding=Padding.VALID)
    require_supported(b, "the padding is not the obstacle")
    return result


@_rule
def pad_to_whole_strides(b: Builder, layer: Node) -> Value:
    """conv(x) → conv(x padded until one more element would start another window, VALID)"""
    axes = zip(padding_before(layer), window_axes(layer), static_shape(b.result)[1:3], strict=True)
    margins = [
        (before, count * stride + span - 1 - hint(size) - before)
        for before, (size, span, stride), count in axes
    ]
    result = b.like(layer, _padded(b, layer, margins), padding=Padding.VALID)
    require_supported(b, "the padding is not the obstacle")
    return result


@_rule
def convolve_in_stretches(b: Builder, layer: Node) -> Value:
    """conv(x) with a very long axis → convolutions of overlapping slices, concatenated"""
    shape = static_shape(layer.x)
    axis = 1 if shape[1] >= shape[2] else 2
    require(shape[axis] > LONGEST_AXIS, "its size is not the obstacle")
    _, span, stride = window_axes(layer)[axis - 1]
    require(span <= LONGEST_AXIS, "its window is too long")
    x, count = _padded(b, layer, _margins(layer)), static_shape(b.result)[axis]
    most, parts = (LONGEST_AXIS - span) // stride + 1, []
    for first in range(0, count, most):
        last = min(first + most, count) - 1
        begin, sizes = [0] * 4, list(static_shape(x))
        begin[axis], sizes[axis] = first * stride, (last - first) * stride + span
        parts.append(b.like(layer, b.Slice(x, begin, sizes), padding=Padding.VALID))
    return concatenated(b, parts, axis)


@simplify_layers.model_step
def point_to_esp32_s3(session: Session) -> None:
    """The PAD that ESP-NN needs costs other firmware RAM, so only its own target adds one."""
    target = session.target
    if not (isinstance(target, Target) and ESP_NN in target.libraries):
        return
    if any(esp_nn(node) and not target.unsupported_reason(node) for node in session.model.nodes()):
        session.note(
            "the original has a layer that ESP-NN gets wrong on the ESP32-S3; for that chip, "
            "--target esp32-s3 replaces it"
        )


def _margins(layer: Node) -> list[tuple[int, int]]:
    """What the layer itself adds before and after its rows, and its columns."""
    if layer.padding != Padding.SAME:
        return [(0, 0), (0, 0)]
    strides = layer.stride_h, layer.stride_w
    return list(map(same_padding, static_shape(layer.x)[1:3], spans(layer), strides))


def _padded(b: Builder, layer: Node, margins: list[tuple[int, int]]) -> Value:
    return b.Pad(layer.x, [(0, 0), *margins, (0, 0)]) if any(map(any, margins)) else layer.x
