"""A GELU whose constants an exporter has spread over the layers around it."""

import math

import numpy as np

from circle_rewrite.ir import Node, Value
from circle_rewrite.passes.linear.weights import bias_of, require_plain_float, scaled_filter
from circle_rewrite.passes.shared.values import real_numbers_of
from circle_rewrite.rewrite import ANY, Builder, Custom, Pass, Var, Weights, require
from circle_rewrite.rewrite.operators import FullyConnected

replace_with_fc_gelu_fc = Pass(
    "replace_with_fc_gelu_fc", "Three FULLY_CONNECTED layers around an Erf become two around GELU."
)

x = Var("x")
_plain = FullyConnected(x, Weights("v"), ..., keep_num_dims=ANY).node("plain")
_shrunk = FullyConnected(x, Weights("u"), ..., keep_num_dims=ANY).node("shrunk")
_twice_gelu = _plain * (Custom("Erf", "FlexErf")(_shrunk) + 1)


@replace_with_fc_gelu_fc.rule(
    FullyConnected(_twice_gelu, Weights("w"), ..., keep_num_dims=ANY, activation=ANY).node("last")
)
def gelu_between_layers(b: Builder, plain: Node, shrunk: Node, last: Node) -> Value:
    """fc(fc(x, v) * (erf(fc(x, v / √2)) + 1), w) → fc(gelu(fc(x, v)), 2w)"""
    for layer in (plain, shrunk, last):
        require_plain_float(layer)
    require(plain.output.shape == shrunk.output.shape == last.x.shape, "the shapes differ")
    filters = real_numbers_of(plain.filter), real_numbers_of(shrunk.filter)
    for full, part in (filters, (bias_of(plain), bias_of(shrunk))):
        expected = full * math.sqrt(0.5)
        is_shrunk = full.shape == part.shape and np.allclose(part, expected, rtol=1e-5, atol=0)
        require(is_shrunk, f"{shrunk} is not {plain} divided by √2")
    return b.like(last, b.Gelu(plain.output), scaled_filter(b, last, np.array(2.0)))
