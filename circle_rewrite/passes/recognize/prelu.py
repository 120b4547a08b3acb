"""Replaces a decomposed PReLU by PRELU."""

import numpy as np

from circle_rewrite.ir import Activation, Array, Node, Value
from circle_rewrite.passes.shared.patterns import negated
from circle_rewrite.passes.shared.values import require_float
from circle_rewrite.rewrite import (
    Builder,
    Const,
    Number,
    Pass,
    Var,
    broadcasts_to,
    known_shape,
    require,
    without_leading_ones,
)
from circle_rewrite.rewrite.builder import SMALL_CONSTANT_BYTES
from circle_rewrite.rewrite.operators import Abs, Add, Maximum, Minimum, Mul, Relu, Sub

fuse_prelu = Pass("fuse_prelu", "relu(x) plus a multiple of x's negative part becomes PRELU.")

_PRELU_RANKS = range(1, 5)
_QUANTIZED_ONE = 1e-7
"""How far from 1 a scale times an integer may be."""

x, c, factor = Var("x"), Const("c"), Const("factor")

_positive_part = Relu(x) | Maximum(x, 0)
_relu_of_minus_x = (
    Relu(negated(x, _QUANTIZED_ONE))
    | Mul(x, Number(-1, _QUANTIZED_ONE), activation=Activation.RELU)
    | Sub(0, x, activation=Activation.RELU)
)
# Each alternative is `times` * min(x, 0).
_negative_part = (
    _relu_of_minus_x.giving(times=-1)
    | negated(_relu_of_minus_x, _QUANTIZED_ONE).giving(times=1)
    | Minimum(x, 0).giving(times=1)
    | (x - _positive_part).giving(times=1)
    | (x - Abs(x)).giving(times=2)
    | (Abs(x) - x).giving(times=-2)
)
_scaled = c * _negative_part | factor * (c * _negative_part)
PRELU_PATTERN = (Add | Sub)(_positive_part, _scaled).node("combine")


def prelu_slope(combine: Node, times: int, c: Array, factor: Array | None) -> Array:
    """The slope that a match of PRELU_PATTERN stands for."""
    sign = -1 if combine.kind == "SUB" else 1
    return np.asarray(c * (1 if factor is None else factor) * (sign * times))


def portable_slope(x: Value, slope: Array) -> Array:
    """The slope in the shape that delegates take."""
    require(broadcasts_to(slope, x, unless_resized=True), "the slope would enlarge the input")
    require(known_shape(x), "the input is a scalar")
    slope, channels = without_leading_ones(slope), known_shape(x)[-1]
    if slope.size == 1 and isinstance(channels, int) and 4 * channels <= 3 * SMALL_CONSTANT_BYTES:
        return np.full(channels, slope.item())
    return slope


@fuse_prelu.rule(PRELU_PATTERN)
def decomposed_prelu(
    b: Builder, x: Value, combine: Node, times: int, c: Array, factor: Array | None
) -> Value:
    """relu(x) ± c * n → prelu(x), where n is ±relu(-x), min(x, 0), x - relu(x) or ±(x - |x|)"""
    require_float(x)
    slope = prelu_slope(combine, times, c, factor)
    if slope.size == 1 and x.rank not in _PRELU_RANKS:
        return b.LeakyRelu(x, alpha=slope.item())
    return b.PRelu(x, portable_slope(x, slope))
