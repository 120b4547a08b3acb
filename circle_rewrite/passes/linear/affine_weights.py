"""Layers that do a scale and a shift themselves, by other weights."""

from functools import partial

import numpy as np

from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.ops.spatial import adds_padding
from circle_rewrite.passes.linear.affine import Affine, reshaped_table
from circle_rewrite.passes.linear.upstream import rebuilt
from circle_rewrite.passes.linear.weights import (
    along,
    bias_of,
    dense_storage,
    new_bias,
    output_channels,
    require_plain_float,
    scaled_filter,
)
from circle_rewrite.passes.shared.patterns import AnyLayer
from circle_rewrite.passes.shared.values import real_numbers_of
from circle_rewrite.rewrite import Builder, known_shape, require, static_shape
from circle_rewrite.rewrite.conditions import producer_of

# A shift that centres the data keeps the layer's sum small. Without it, that sum has terms of the
# shift's size, and rounding them must not show in the result. Pixel means are within the limit.
_LARGEST_SHIFT = 256
_LARGEST_TERM = 64
"""Relative to the spread of the results. Float32 rounds such a sum by about 1e-5 of it."""
_SPREAD = (1, 32)
"""The spread is taken to be the filter's norm, within these bounds. A larger norm suggests data
that hardly varies."""


def absorbed_after(b: Builder, value: Value, affine: Affine) -> Value:
    """`affine(value)`, computed by the layers that the value comes from."""
    node = producer_of(value)
    if not AnyLayer.matches(node):
        across = partial(affine.across, node, upstream=True)
        return rebuilt(b, node, lambda x: absorbed_after(b, x, across(x)))
    require_plain_float(node)
    affine.require_commutes_with_activation(node)
    scale, shift = affine.per_channel(output_channels(node))
    bias = new_bias(b, node, bias_of(node) * scale + shift)
    factors = along(node.op.filter_axis, len(known_shape(node.filter)), scale)
    return b.like(node, filter=scaled_filter(b, node, factors), bias=bias)


def absorbed_before(b: Builder, layer: Node, x: Value, affine: Affine) -> Value:
    """A layer that makes of `x` what this one makes of `affine(x)`."""
    require_plain_float(layer)
    require(not layer.filter.quantization, f"{layer} quantizes its input, and would round it anew")
    dense_storage(layer.filter)  # Refuses computed and sparse weights.
    scale, shift = (_by_weight(layer, part) for part in (affine.scale, affine.shift))
    bias = layer.bias
    if affine.shifts:
        bias = new_bias(b, layer, bias_of(layer) + _response(layer, shift))
    options = {} if x.shape == layer.x.shape else _refusing_one_channel(layer, x)
    return b.like(layer, x=x, filter=scaled_filter(b, layer, scale), bias=bias, **options)


def _refusing_one_channel(layer: Node, x: Value) -> dict[str, bool]:
    """The options for a layer whose input was broadcast, had an app resized its channels to 1.

    A convolution then fails, or reads that one channel for each. A dense layer would make its rows
    of several examples, unless it keeps its input's axes.
    """
    reason = f"an app may resize the input of {layer}, unless --fixed-shapes says otherwise"
    require(known_shape(x)[:-1] == known_shape(layer.x)[:-1], reason)
    if layer.kind != "FULLY_CONNECTED":
        return {}
    require(known_shape(layer.x)[:-1] == known_shape(layer.output)[:-1], reason)
    return {"keep_num_dims": True}


def _by_weight(layer: Node, table: Array) -> Array:
    """From a number for each input channel, that of the channel which each weight multiplies."""
    if not table.ndim:
        return table
    shape = static_shape(layer.filter)
    if layer.kind == "FULLY_CONNECTED":
        rows = reshaped_table(table, known_shape(layer.x), shape[1:])
        return rows.reshape(shape[1])
    require(table.ndim == 1, "the constant does not vary by channel alone")
    if layer.op.depthwise:
        return np.repeat(table, shape[3] // len(table))
    groups = table.reshape(-1, 1, 1, shape[3])
    require(shape[0] % len(groups) == 0, f"the groups of {layer} are uneven")
    return np.repeat(groups, shape[0] // len(groups), axis=0)


def _response(layer: Node, shift: Array) -> Array:
    """What the filter makes of an input that is `shift` everywhere."""
    require(_sees_no_padding(layer), f"{layer} pads with zeros, which the shift does not reach")
    require(np.abs(shift).max() <= _LARGEST_SHIFT, "the shift is so large that digits would cancel")
    weights = real_numbers_of(layer.filter)
    with np.errstate(all="ignore"):
        terms = _by_result(layer, weights * shift.astype(np.float32))
        spread = np.clip(np.linalg.norm(_by_result(layer, weights), axis=1).max(), *_SPREAD)
        total = terms.sum(axis=1, dtype=np.float64)
        largest = np.maximum(np.abs(total), np.linalg.norm(terms, axis=1)).max()
    require(largest <= _LARGEST_TERM * spread, "the shift is so large that digits would cancel")
    return total


def _by_result(layer: Node, weights: Array) -> Array:
    """A row for each output channel."""
    return np.moveaxis(weights, layer.op.filter_axis, 0).reshape(output_channels(layer), -1)


def _sees_no_padding(layer: Node) -> bool:
    if layer.kind != "TRANSPOSE_CONV":
        return not adds_padding(layer)
    is_pointwise = static_shape(layer.filter)[1:3] == (layer.stride_h, layer.stride_w) == (1, 1)
    return is_pointwise and known_shape(layer.x)[1:3] == known_shape(layer.output)[1:3]
