"""Convolutions in the shapes that CMSIS-NN runs fastest. Weights of zero change no sum."""

import math
from typing import Any

import numpy as np

from circle_rewrite.analysis.channel_ranges import is_plain_layer
from circle_rewrite.ir import Activation, Array, DType, Node, Padding, Quantization, Value
from circle_rewrite.ops.axes import reads_of
from circle_rewrite.ops.spatial import spans
from circle_rewrite.passes.shared.channels import (
    as_convolution,
    bias_for,
    result_options,
    run_of,
    window_options,
    zero_bias,
)
from circle_rewrite.passes.shared.values import (
    numbers_of,
    one_scale,
    pad_amounts,
    reshaped,
    sole_user,
)
from circle_rewrite.passes.tuning import tuning
from circle_rewrite.rewrite import Builder, refuse, require, static_shape
from circle_rewrite.rewrite.operators import Conv2D, DepthwiseConv2D, FullyConnected

_MOST_THIN_CHANNELS = 16
_MOST_WEIGHTS = 1 << 20
ALL_COLUMNS = 0


def _weights(layer: Node) -> tuple[Array, Quantization]:
    scales = layer.filter.quantization
    if not (is_plain_layer(layer) and scales):
        refuse("it is no plain layer with constant weights")
    return numbers_of(layer.filter), scales


def _zero_filter(*shape: int) -> Array:
    require(math.prod(shape) <= _MOST_WEIGHTS, "the filter would be too large")
    return np.zeros(shape, np.int8)


@tuning((Conv2D | DepthwiseConv2D).any("layer"))
def fill_dilation_with_zeros(b: Builder, layer: Node) -> Value:
    """A dilated convolution → a plain one with zeros between its weights"""
    rows, columns = layer.dilation_h_factor, layer.dilation_w_factor
    require((rows, columns) != (1, 1), "it is not dilated")
    weights, scales = _weights(layer)
    filled = _zero_filter(len(weights), *spans(layer), weights.shape[3])
    filled[:, ::rows, ::columns] = weights
    kernel = b.constant(filled, DType.INT8, scales)
    return b.like(layer, layer.x, kernel, dilation_h_factor=1, dilation_w_factor=1)


def _thin_weights(layer: Node) -> tuple[Array, Quantization]:
    """As a plain convolution's. A depthwise filter gets zeros for the other channels."""
    (weights, scales), depth = _weights(layer), static_shape(layer.x)[3]
    require(depth <= _MOST_THIN_CHANNELS, "it has many channels")
    if layer.kind == "CONV_2D":
        return weights, scales
    count = weights.shape[3]
    own = np.arange(count)[:, None, None, None] // (count // depth) == np.arange(depth)
    return weights.transpose(3, 1, 2, 0) * own, scales.along(0)


def _convolution(
    b: Builder, x: Value, weights: Array, scales: Quantization, **changes: Any
) -> Value:
    """With the root's options and bias. Its channels may stand several times in the weights."""
    layer, count = b.root, len(weights)
    if not scales.per_tensor:
        scales = Quantization.of(np.resize(scales.scales, count))
    kernel, bias = b.constant(weights, DType.INT8, scales), layer.bias
    if not bias or bias.elements != count:
        bias = bias_for(x, kernel, np.resize(numbers_of(bias) if bias else 0, count))
    return b.Conv2D(x, kernel, bias, **window_options(layer) | changes)


@tuning(DepthwiseConv2D.any("layer"))
def depthwise_as_convolution(b: Builder, layer: Node) -> Value:
    """A depthwise convolution of few channels → a plain one"""
    return _convolution(b, layer.x, *_thin_weights(layer))


@tuning((Conv2D | DepthwiseConv2D).any("layer"))
def unfold_columns(b: Builder, layer: Node) -> Value:
    """An NxM convolution of few channels → a 1xM one that lines up its inputs, and an Nx1 one"""
    weights, scales = _thin_weights(layer)
    count, rows, columns, depth = weights.shape
    require(rows > 1 and columns > 1, "its window is one row or column")
    require(columns * depth <= _MOST_THIN_CHANNELS, "a row of its window is long")
    ones = np.eye(columns * depth).reshape(-1, 1, columns, depth)
    selection = b.constant(ones, DType.INT8, Quantization.of(1.0))
    options = window_options(layer)
    options.update(stride_h=1, dilation_h_factor=1, activation=Activation.NONE)
    options["quantization"] = layer.x.quantization
    lined_up = b.Conv2D(layer.x, selection, zero_bias(layer.x, selection, len(ones)), **options)
    weights = weights.reshape(count, rows, 1, -1)
    return _convolution(b, lined_up, weights, scales, stride_w=1, dilation_w_factor=1)


@tuning((Conv2D | DepthwiseConv2D).any("layer"), pixels=(1, 2, 4, 8, ALL_COLUMNS))
def fold_columns_into_channels(b: Builder, layer: Node, pixels: int) -> Value:
    """A convolution of few channels → one on wider pixels, which makes several results at once"""
    (weights, scales), (batch, height, width, depth) = _thin_weights(layer), static_shape(layer.x)
    require(depth < _MOST_THIN_CHANNELS and layer.dilation_w_factor == 1, "it is deep or dilated")
    (count, rows, columns, _), results = weights.shape, static_shape(b.result)[2]
    group, pixels = (pixels * layer.stride_w, pixels) if pixels else (width, results)
    require(group > 1 and not results % pixels, "the width does not divide")
    # Where each weight meets the input, counted from the start of its result's own group.
    start = reads_of(layer)[0][2].offset
    places = start + layer.stride_w * np.arange(pixels)[:, None] + np.arange(columns)
    before, after = (0, 0) if group == width else (-(places.min() // group), places.max() // group)
    if layer.padding == Padding.SAME:
        taps = max(2 * before + 1, 2 * after)
        before, after = (taps - 1) // 2, taps // 2
    taps = int(before + 1 + after)
    folded = _zero_filter(pixels, count, rows, taps * group, depth)
    for (pixel, column), place in np.ndenumerate(places + before * group):
        if 0 <= place < taps * group:
            folded[pixel, :, :, place] = weights[:, :, column]
    groups = results // pixels + (taps - 1 if layer.padding == Padding.VALID else 0)
    x = b.reshape(_at_width(b, layer.x, groups * group), (batch, height, groups, group * depth))
    weights = folded.reshape(pixels * count, rows, taps, -1)
    return reshaped(b, _convolution(b, x, weights, scales, stride_w=1))


def _at_width(b: Builder, x: Value, width: int) -> Value:
    """Without its last columns, or with more zeros. A PAD before the layer adds those too."""
    if (missing := width - static_shape(x)[2]) <= 0:
        return run_of(b, x, 2, range(width))
    amounts = np.array([[0, 0], [0, 0], [0, missing], [0, 0]])
    if (pad := x.producer) and pad.kind == "PAD" and not pad.pinned and sole_user(x):
        return b.like(pad, pad.x, amounts + pad_amounts(pad))
    return b.Pad(x, amounts)


@tuning((Conv2D | DepthwiseConv2D).any("layer"))
def lay_column_as_row(b: Builder, layer: Node) -> Value:
    """An Nx1 convolution of one column → a 1xN convolution of one row"""
    batch, height, width, depth = static_shape(layer.x)
    count, rows, columns, last = static_shape(layer.filter)
    require(width == columns == 1 < height, "it is no single column")
    kernel = Value("", DType.INT8, (count, 1, rows, last), _weights(layer)[1], layer.filter.buffer)
    row = b.reshape(layer.x, (batch, 1, height, depth))
    along = {"stride_w": layer.stride_h, "dilation_w_factor": layer.dilation_h_factor}
    return reshaped(b, b.like(layer, row, kernel, stride_h=1, dilation_h_factor=1, **along))


@tuning(Conv2D.any("layer"))
def one_window_as_dense(b: Builder, layer: Node) -> Value:
    """A convolution whose one window is the whole input → fully_connected"""
    (weights, scales), shape = _weights(layer), static_shape(layer.x)
    is_whole = shape[1:] == weights.shape[1:] and spans(layer) == shape[1:3]
    is_unpadded = layer.padding == Padding.VALID or shape[1:3] == (1, 1)
    require(is_whole and is_unpadded, "it has several windows")
    # With one scale, the dense kernel works out its multiplier in float32.
    require(not scales.per_tensor, "a dense layer would round differently")
    kernel = Value("", DType.INT8, (len(weights), weights[0].size), scales, layer.filter.buffer)
    return reshaped(b, b.FullyConnected(layer.x, kernel, layer.bias, **result_options(layer)))


@tuning(Conv2D.any("layer"))
def pointwise_on_half_pixels(b: Builder, layer: Node) -> Value:
    """A 1x1 convolution → a 1x2 one, on pixels of half the channels"""
    # Without Helium, the 1x1 kernel has no DSP instructions for a pixel that is left over.
    (weights, scales), (batch, height, width, depth) = _weights(layer), static_shape(layer.x)
    require(weights.shape[1:3] == (layer.stride_h, layer.stride_w) == (1, 1), "it is not pointwise")
    require(depth % 2 == 0, "its channels have no halves")
    halves = b.reshape(layer.x, (batch, height, 2 * width, depth // 2))
    kernel = Value("", DType.INT8, (len(weights), 1, 2, depth // 2), scales, layer.filter.buffer)
    options = {"stride_w": 2, "padding": Padding.VALID, **result_options(layer)}
    return b.Conv2D(halves, kernel, layer.bias, **options)


@tuning(FullyConnected.any("layer"))
def dense_as_convolution(b: Builder, layer: Node) -> Value:
    """fully_connected(x, w) → a 1x1 convolution on a pixel for each row"""
    (_, scales), source = _weights(layer), one_scale(layer.x)
    if scales.per_tensor:
        # Only the dense kernel rounds the product of the scales to float32, so the filter holds it.
        scales = Quantization.of(np.float32(source.scale) * np.float32(scales.scale))
        source = Quantization.of(1.0, source.zero_point)
    return as_convolution(b, layer, source, scales)
