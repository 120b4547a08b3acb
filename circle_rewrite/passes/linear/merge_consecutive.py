"""Two layers in a row that one can stand for."""

import math
from typing import Any

import numpy as np

from circle_rewrite.ir import Node, Padding, Value
from circle_rewrite.passes.linear.activations import activated
from circle_rewrite.passes.linear.weights import (
    bias_of,
    finite,
    float_filter,
    is_pointwise,
    require_ungrouped,
)
from circle_rewrite.rewrite import ANY, Builder, Pass, Weights, known_shape, require, static_shape
from circle_rewrite.rewrite.operators import Conv2D, FullyConnected

fuse_consecutive_layers = Pass(
    "fuse_consecutive_layers",
    "Two layers with nothing in between become one, if that has fewer multiplications.",
)

_dense = FullyConnected | Conv2D


@fuse_consecutive_layers.rule(
    _dense(_dense.any("first"), Weights("w"), ..., options=ANY, activation=ANY).node("second")
)
def consecutive_layers(b: Builder, first: Node, second: Node) -> Value:
    """second(first(x, v), w) → layer(x, w·v), if one of them works on each position alone"""
    require(not first.activation, f"{first} has a fused activation")
    v, w = static_shape(first.filter), static_shape(second.filter)
    for layer in (first, second):
        if layer.kind == "CONV_2D":
            require_ungrouped(layer)
    require(v[0] == w[-1], f"{second} does not read the channels of {first} one by one")
    if is_pointwise(second):
        outer, shape = first, (w[0], *v[1:])
    else:
        require(is_pointwise(first), "both layers have a window")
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
