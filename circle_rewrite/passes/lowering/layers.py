"""Rewrites a convolution or dense layer that a target lacks as plainer ones of the same kind."""

from functools import partial
from typing import Any

import numpy as np

from circle_rewrite.ir import DType, Node, Padding, Quantization, Value, hint, product
from circle_rewrite.ops.functions import ACTIVATION_BOUNDS, FUSED_CLAMPS
from circle_rewrite.ops.index_map import IndexMap
from circle_rewrite.ops.spatial import same_padding, window_axes
from circle_rewrite.passes.layout.moves import moved_constant
from circle_rewrite.passes.linear.weights import output_channels
from circle_rewrite.passes.linear.windows import transposed_crop
from circle_rewrite.passes.lowering import lowering, require_supported
from circle_rewrite.passes.lowering.integers import keep_integers
from circle_rewrite.passes.shared.channels import (
    as_convolution,
    channels_of,
    clamped,
    concatenated,
    stored_bounds,
    window_options,
    zero_bias,
)
from circle_rewrite.passes.shared.patterns import AnyLayer
from circle_rewrite.passes.shared.values import numbers_of, one_scale, reshaped
from circle_rewrite.rewrite import (
    ANY_SCALE,
    WEIGHTS,
    Builder,
    Pass,
    known_shape,
    require,
    static_shape,
)
from circle_rewrite.rewrite.operators import Conv2D, DepthwiseConv2D, FullyConnected, TransposeConv

simplify_layers = Pass(
    "simplify_layers",
    "A convolution or dense layer in a form that the target lacks becomes plainer ones.",
    grows_file=True,
)

_MOST_GROUPS = 64


_rule = partial(lowering, into=simplify_layers, quantized=ANY_SCALE)


def _plain(b: Builder, layer: Node, *operands: Any, **changes: Any) -> Value:
    """A changed copy, at the lowest version that has all it needs."""
    result = b.like(layer, *operands, **changes)
    b.nodes[-1].version = 1
    return result


@_rule(TransposeConv.any("layer"))
def unfuse_layer_activation(b: Builder, layer: Node) -> Value:
    """transpose_conv(x) with a fused activation → activation(transpose_conv(x))"""
    require(layer.activation in FUSED_CLAMPS, "it has no fused clamp")
    plain = _plain(b, layer, activation=0)
    if not plain.quantization:
        return b.emit(FUSED_CLAMPS[layer.activation], plain)
    return clamped(b, plain, *stored_bounds(plain, ACTIVATION_BOUNDS[layer.activation]))


@_rule(AnyLayer.any("layer"))
def add_zero_bias(b: Builder, layer: Node) -> Value:
    """layer(x, w) → layer(x, w, zeros)"""
    require(not layer.bias, "it has a bias")
    result = _plain(b, layer, bias=zero_bias(layer.x, layer.filter, output_channels(layer)))
    require_supported(b, "the bias is not the obstacle")
    return result


@_rule(FullyConnected.any("layer"))
def widen_bias(b: Builder, layer: Node) -> Value:
    """fully_connected(int16 x, w, int32 bias) → the same with an int64 bias"""
    is_narrow = layer.x.dtype is DType.INT16 and layer.bias and layer.bias.dtype is DType.INT32
    require(is_narrow, "it is no int16 layer with an int32 bias")
    bias = b.constant(numbers_of(layer.bias), DType.INT64, layer.bias.quantization)
    return _plain(b, layer, bias=bias, quantized_bias_type=0)


@_rule(FullyConnected.any("layer"))
def fully_connected_on_rows(b: Builder, layer: Node) -> Value:
    """fully_connected(x, keep_num_dims) → reshape(fully_connected(x))"""
    require(layer.keep_num_dims, "its result is a matrix already")
    rows = _plain(b, layer, keep_num_dims=False)
    # Layout passes may fold the reshape back into a layer that does not run anyway.
    require_supported(b, "that would not run either")
    return reshaped(b, rows)


@_rule(FullyConnected.any("layer"))
def fully_connected_as_convolution(b: Builder, layer: Node) -> Value:
    """fully_connected(x, w) with a scale for each channel → a 1x1 convolution"""
    scales = layer.filter.quantization
    require(scales and len(scales.scales) > 1 and not scales.scheme, "its filter has one scale")
    is_matrix = layer.filter.array is not None and layer.filter.rank == 2
    require(is_matrix, "its filter is not a plain constant")
    return as_convolution(b, layer, layer.x.quantization, scales)


@_rule(FullyConnected.any("layer"))
def center_filter(b: Builder, layer: Node) -> Value:
    """fully_connected(x, w) with a zero point z → fully_connected(x, w - z), if that fits int8"""
    scales = one_scale(layer.filter)
    require(scales.zero_point, "its filter has no zero point")
    steps = numbers_of(layer.filter).astype(np.int64) - scales.zero_point
    x, centered = layer.x, Quantization.of(scales.scale)
    require(x.dtype is layer.filter.dtype is DType.INT8, "it is not int8")
    if np.abs(steps).max(initial=0) > 127:
        require(steps.min() >= -254 and steps.max() <= 254, "its weights span all of nine bits")
        # Nine bits are the sum of two weights on the same input.
        rows = b.reshape(x, (product(known_shape(x)) // steps.shape[1], steps.shape[1]))
        x, steps = b.Concatenation(rows, rows, axis=1), np.hstack([steps // 2, steps - steps // 2])
    kernel = b.constant(steps, DType.INT8, centered)
    return reshaped(b, _plain(b, layer, x, kernel, keep_num_dims=False))


# LiteRT's integer kernel for groups rounds differently from its plain one.
@lowering(Conv2D.any("layer"), into=keep_integers, quantized=ANY_SCALE)
@lowering(Conv2D.any("layer"), into=simplify_layers, quantized=WEIGHTS)
def convolve_each_group(b: Builder, layer: Node) -> Value:
    """A grouped convolution → one convolution for each group, concatenated"""
    *_, channels = known_shape(layer.x)
    count, _, _, depth = static_shape(layer.filter)
    require(isinstance(channels, int) and channels != depth, "it has one group")
    groups = hint(channels) // depth
    if depth == 1:
        swap = IndexMap.transposing(static_shape(layer.filter), (3, 1, 2, 0))
        kernel = moved_constant(b, layer.filter, swap)
        return b.DepthwiseConv2D(layer.x, kernel, layer.bias, **window_options(layer))
    require(groups <= _MOST_GROUPS, f"it has over {_MOST_GROUPS} groups")
    parts, inputs = [], b.Split(3, layer.x, num_splits=groups)
    for x, rows in zip(inputs, np.split(np.arange(count), groups), strict=True):
        bias = layer.bias and channels_of(b, layer.bias, 0, rows)
        parts.append(_plain(b, layer, x, channels_of(b, layer.filter, 0, rows), bias))
    return concatenated(b, parts, 3)


@_rule((Conv2D | DepthwiseConv2D).any("layer"))
def pad_single_row(b: Builder, layer: Node) -> Value:
    """conv(row) → conv(the row, padded or cut to end with the last window, VALID)"""
    x, (_, (size, span, stride)) = layer.x, window_axes(layer)
    require(static_shape(x)[1] == static_shape(layer.filter)[1] == 1, "it is no single row")
    needed = (static_shape(b.result)[2] - 1) * stride + span
    require(needed != size, "its windows fit the row")
    if needed < hint(size):
        x = b.Slice(x, [0] * 4, [-1, -1, needed, -1])
    else:
        x = b.Pad(x, [(0, 0), (0, 0), same_padding(hint(size), span, stride), (0, 0)])
    return _plain(b, layer, x, padding=Padding.VALID)


@_rule(TransposeConv.any("layer"))
def crop_full_transpose_conv(b: Builder, layer: Node) -> Value:
    """transpose_conv(x) → a slice of its uncropped result, with a filter as large as the strides"""
    (batch, *sizes, _), (_, *wanted, count) = static_shape(layer.x), static_shape(b.result)
    taps, strides = static_shape(layer.filter)[1:3], (layer.stride_h, layer.stride_w)
    full, begin, margins = [], transposed_crop(layer), []
    for size, start, result, span, stride in zip(sizes, begin, wanted, taps, strides, strict=True):
        extended = max(span, stride, start + result - (size - 1) * stride)
        margins.append((0, extended - span))
        full.append((size - 1) * stride + extended)
    kernel, scales = layer.filter, layer.filter.quantization
    require(kernel.dtype is DType.INT8 and scales and not any(scales.zero_points), "it is not int8")
    require(full != wanted or np.any(margins), "it crops nothing")
    if np.any(margins):
        weights = np.pad(numbers_of(kernel), [(0, 0), *margins, (0, 0)])
        kernel = b.constant(weights, DType.INT8, scales)
    whole = _plain(b, layer, [batch, *full, count], kernel, padding=Padding.VALID)
    # Or else the crop would be folded back into it, for ever.
    require_supported(b, "that would not run either")
    return b.Slice(whole, [0, *begin, 0], static_shape(b.result)) if full != wanted else whole
