"""Strides that an NPU lacks, with the same integers as a result."""

from dataclasses import replace

import numpy as np

from circle_rewrite.ir import Array, Node, Padding, Value
from circle_rewrite.ops.spatial import same_padding, spans, window_count
from circle_rewrite.passes.lowering import require_objection
from circle_rewrite.passes.lowering.views import accepted, reshaped, sliced, transposed
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Phase, refuse, require, static_shape
from circle_rewrite.rewrite.operators import Conv2D, DepthwiseConv2D, TransposeConv

lower_strides = Pass(
    "lower_strides",
    "Convolutions with strides that the target lacks are written in a form that it has.",
    Phase.LOWER,
    default=False,
    grows_file=True,
)


@lower_strides.rule((Conv2D | DepthwiseConv2D).any("conv"), quantized=ANY_SCALE)
def same_as_pad_and_valid(b: Builder, conv: Node) -> list[Value]:
    """conv(x, padding=SAME) → conv(pad(x), padding=VALID)"""
    require_objection(b)
    require(conv.padding == Padding.SAME, "it is not padded")
    (_, height, width, _), (span_h, span_w) = static_shape(conv.x), spans(conv)
    rows = same_padding(height, span_h, conv.stride_h)
    columns = same_padding(width, span_w, conv.stride_w)
    x = b.Pad(conv.x, [(0, 0), rows, columns, (0, 0)]) if any(rows + columns) else conv.x
    return accepted(b, b.like(conv, x, padding=Padding.VALID))


@lower_strides.rule(TransposeConv.any("conv"), quantized=ANY_SCALE)
def transpose_conv_by_phases(b: Builder, conv: Node) -> list[Value]:
    """transpose_conv(x, strides) → one of stride 1, with a set of filters for each position
    within a stride, whose results are then interleaved"""
    require_objection(b)
    batch, height, width, _ = static_shape(conv.x)
    _, rows, columns, count = static_shape(conv.output)
    stride_h, stride_w = conv.stride_h, conv.stride_w
    weights = _stored(conv.filter)
    top, taps_h = _phases(height, rows, weights.shape[1], stride_h, conv.padding)
    left, taps_w = _phases(width, columns, weights.shape[2], stride_w, conv.padding)

    zero_points = set(conv.filter.quantization.zero_points) if conv.filter.quantization else set()
    require(len(zero_points) <= 1, "the filters have different zero points")
    missing = (taps_h * stride_h - weights.shape[1], taps_w * stride_w - weights.shape[2])
    margins = [(0, 0), (0, missing[0]), (0, missing[1]), (0, 0)]
    weights = np.pad(weights, margins, constant_values=max(zero_points, default=0))
    weights = weights.reshape(count, taps_h, stride_h, taps_w, stride_w, -1)
    phases = stride_h * stride_w
    weights = weights.transpose(2, 4, 0, 1, 3, 5).reshape(phases * count, taps_h, taps_w, -1)
    bias = conv.bias and _repeated(b, conv.bias, np.tile(_stored(conv.bias), phases), phases)

    height, width = height + taps_h - 1, width + taps_w - 1
    y = b.like(
        conv,
        [batch, height, width, phases * count],
        _repeated(b, conv.filter, weights, phases),
        bias=bias,
        stride_h=1,
        stride_w=1,
        padding=Padding.VALID,
    )
    y = transposed(b, y, [batch * height, width, stride_h, stride_w * count], [0, 2, 1, 3])
    y = reshaped(b, y, [batch, height * stride_h, width * stride_w, count])
    return accepted(b, sliced(b, y, {1: range(top, top + rows), 2: range(left, left + columns)}))


def _phases(size: int, result: int, span: int, stride: int, padding: int) -> tuple[int, int]:
    """Along one axis: where the result starts in the full one, and the taps of each phase."""
    fits = window_count(result, span, stride, padding) == size
    require(fits, "the result's size does not follow from the input's")
    start = same_padding(result, span, stride)[0] if padding == Padding.SAME else 0
    return start, max(-(-span // stride), -(-(start + result) // stride) - size + 1)


def _stored(value: Value) -> Array:
    if value.array is None or value.dtype.bits < 8:
        refuse(f"{value.name!r} is not a plain constant")
    return value.array


def _repeated(b: Builder, old: Value, numbers: Array, times: int) -> Value:
    """A constant like `old`, for `times` as many output channels."""
    quantization = old.quantization
    if quantization and not quantization.per_tensor:
        quantization = replace(
            quantization,
            scales=quantization.scales * times,
            zero_points=quantization.zero_points * times,
            minimum=None,
            maximum=None,
        )
    return b.constant(numbers, old.dtype, quantization)
