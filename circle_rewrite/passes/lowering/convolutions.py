"""Splits a strided TRANSPOSE_CONV into several of stride 1, with the same integer results."""

import numpy as np

from circle_rewrite.ir import Node, Padding, Value
from circle_rewrite.passes.linear.windows import transposed_crop
from circle_rewrite.passes.lowering import lowering
from circle_rewrite.passes.lowering.merge_axes import accepted, sliced, transposed, viewed_as
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, require, static_shape
from circle_rewrite.rewrite.operators import TransposeConv

lower_strides = Pass(
    "lower_strides",
    "A TRANSPOSE_CONV with strides that the target lacks becomes several of stride 1.",
    grows_file=True,
)

_MOST_PHASES = 64


@lowering(TransposeConv.any("conv"), into=lower_strides, quantized=ANY_SCALE)
def transpose_conv_by_phases(b: Builder, conv: Node) -> list[Value]:
    """transpose_conv(x, strides) → one of stride 1 for each place within a stride, interleaved"""
    batch, height, width, _ = static_shape(conv.x)
    _, rows, columns, count = static_shape(conv.output)
    stride_h, stride_w = conv.stride_h, conv.stride_w
    require(stride_h * stride_w <= _MOST_PHASES, "its strides are too large")
    require(conv.filter.is_constant and conv.filter.dtype.bits >= 8, "its filter is not plain")
    weights = numbers_of(conv.filter)
    top, left = transposed_crop(conv)
    taps_h = _taps_of_a_phase(height, top + rows, weights.shape[1], stride_h)
    taps_w = _taps_of_a_phase(width, left + columns, weights.shape[2], stride_w)

    zero_points = set(conv.filter.quantization.zero_points) if conv.filter.quantization else set()
    require(len(zero_points) <= 1, "the filters have different zero points")
    missing = (taps_h * stride_h - weights.shape[1], taps_w * stride_w - weights.shape[2])
    margins = [(0, 0), (0, missing[0]), (0, missing[1]), (0, 0)]
    weights = np.pad(weights, margins, constant_values=max(zero_points, default=0))

    # One convolution with all the channels would do, but LiteRT rounds by a channel's position.
    height, width = height + taps_h - 1, width + taps_w - 1
    shape = b.constant([batch, height, width, count])
    plain = {"stride_h": 1, "stride_w": 1, "padding": Padding.VALID}
    phases = []
    for row, column in np.ndindex(stride_h, stride_w):
        taps = weights[:, row::stride_h, column::stride_w]
        own = b.constant(taps, conv.filter.dtype, conv.filter.quantization)
        phases.append(b.like(conv, shape, own, **plain))
    y = b.Concatenation(*phases, axis=3) if phases[1:] else phases[0]
    y = transposed(b, y, [batch * height, width, stride_h, stride_w * count], [0, 2, 1, 3])
    y = viewed_as(b, y, [batch, height * stride_h, width * stride_w, count])
    return accepted(b, sliced(b, y, {1: range(top, top + rows), 2: range(left, left + columns)}))


def _taps_of_a_phase(size: int, end: int, span: int, stride: int) -> int:
    """Along one axis: enough for the filter, and for a full result that reaches `end`."""
    return max(-(-span // stride), -(-end // stride) - size + 1)
