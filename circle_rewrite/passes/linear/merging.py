"""Two layers that one can stand for."""

import math
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Padding, Value
from circle_rewrite.passes.linear.activations import activated
from circle_rewrite.passes.linear.weights import (
    bias_of,
    finite,
    new_bias,
    own_numbers,
    require_plain_float,
)
from circle_rewrite.rewrite import (
    ANY,
    Builder,
    Pass,
    Pattern,
    Phase,
    Var,
    Weights,
    known_shape,
    require,
    static_shape,
)
from circle_rewrite.rewrite.operators import (
    Add,
    Conv2D,
    DepthwiseConv2D,
    FullyConnected,
    Sub,
)

fuse_horizontal_fc_layers = Pass(
    "fuse_horizontal_fc_layers",
    "The sum of two alike layers on the same input becomes one layer.",
    Phase.FUSE,
)
fuse_consecutive_layers = Pass(
    "fuse_consecutive_layers",
    "Two layers with nothing in between become one, if that has fewer multiplications.",
    Phase.FUSE,
)

x = Var("x")


def _parallel(label: str) -> Pattern:
    layers = FullyConnected | Conv2D | DepthwiseConv2D
    return layers(x, Weights(f"{label}_filter"), ..., options=ANY).node(label)


@fuse_horizontal_fc_layers.rule(
    (Add | Sub)(_parallel("left"), _parallel("right"), activation=ANY).node("total")
)
def sum_of_layers(b: Builder, left: Node, right: Node, total: Node) -> Value:
    """layer(x, v, a) ± layer(x, w, c) → layer(x, v ± w, a ± c)"""
    settings = [
        (node.op, node.filter.shape, [node.options.get(name) for name in node.op.neutral])
        for node in (left, right)
    ]
    require(settings[0] == settings[1], "the layers differ in shape or options")
    sign = -1 if total.kind == "SUB" else 1
    bias = new_bias(b, left, bias_of(left) + sign * bias_of(right))
    with np.errstate(all="ignore"):
        weights = finite(float_filter(left) + sign * float_filter(right))
    return activated(b, b.like(left, filter=b.constant(weights), bias=bias), total.activation)


_dense = FullyConnected | Conv2D


@fuse_consecutive_layers.rule(
    _dense(_dense.any("first"), Weights("w"), ..., options=ANY, activation=ANY).node("second")
)
def consecutive_layers(b: Builder, first: Node, second: Node) -> Value:
    """second(first(x, v), w) → layer(x, w·v), if one of them works on each position alone"""
    require(not first.activation, f"{first} has a fused activation")
    v, w = static_shape(first.filter), static_shape(second.filter)
    for layer, shape in ((first, v), (second, w)):
        is_grouped = layer.kind == "CONV_2D" and known_shape(layer.x)[-1] != shape[-1]
        require(not is_grouped, f"{layer} has groups")
    require(v[0] == w[-1], f"{second} does not read the channels of {first} one by one")
    if _is_pointwise(second):
        outer, shape = first, (w[0], *v[1:])
    else:
        require(_is_pointwise(first), "both layers have a window")
        require(known_shape(first.x)[:-1] == known_shape(first.output)[:-1], "the shape changes")
        is_unpadded = second.padding == Padding.VALID or not bias_of(first).any()
        require(is_unpadded, f"{second} pads with zeros, which the bias of {first} does not reach")
        outer, shape = second, (*w[:-1], v[-1])
    # The pointwise layer runs at no fewer positions than the other, so weights tell the cost.
    is_cheaper = math.prod(shape) <= math.prod(v) + math.prod(w)
    require(is_cheaper, "one layer would have more multiplications than the two")

    left = float_filter(second).reshape(-1, v[0]).astype(np.float64)
    with np.errstate(all="ignore"):
        weights = finite(left @ float_filter(first).reshape(v[0], -1)).reshape(shape)
        bias = (left @ bias_of(first)).reshape(w[0], -1).sum(axis=1) + bias_of(second)
    changes: dict[str, Any] = {"filter": b.constant(weights), "bias": b.constant(finite(bias))}
    if outer.kind == "FULLY_CONNECTED":
        changes["keep_num_dims"] = first.keep_num_dims and second.output.rank != 2
    return activated(b, b.like(outer, x=first.x, activation=0, **changes), second.activation)


def _is_pointwise(layer: Node) -> bool:
    if layer.kind == "FULLY_CONNECTED":
        return True
    window = (*static_shape(layer.filter)[1:3], layer.stride_h, layer.stride_w)
    return window == (1, 1, 1, 1)


def float_filter(layer: Node) -> Array:
    """A float32 filter that the rule is going to replace."""
    require_plain_float(layer)
    is_plain = layer.filter.is_constant and layer.filter.dtype is DType.FLOAT32
    require(is_plain, f"the filter of {layer} is not a float32 constant")
    return own_numbers(layer.filter)
