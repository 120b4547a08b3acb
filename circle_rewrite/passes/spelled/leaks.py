"""A choice between x and a multiple of it: LEAKY_RELU, or PRELU for several slopes."""

import numpy as np

from circle_rewrite.ir import Array, Value
from circle_rewrite.passes.shared.patterns import AnySelect
from circle_rewrite.passes.shared.values import require_float
from circle_rewrite.passes.spelled.prelu import portable_slope
from circle_rewrite.rewrite import Builder, Const, Pass, Phase, Var, require
from circle_rewrite.rewrite.operators import (
    Abs,
    Greater,
    GreaterEqual,
    Less,
    LessEqual,
    Maximum,
    Minimum,
)

fuse_leaky_relu = Pass(
    "fuse_leaky_relu", "A choice between x and a * x becomes LEAKY_RELU or PRELU.", Phase.RECOGNIZE
)

x, slope = Var("x"), Const("slope")

_above, _below = Greater | GreaterEqual, Less | LessEqual
_positive, _negative = _above(x, 0) | _below(0, x), _below(x, 0) | _above(0, x)


def _leak(b: Builder, x: Value, slope: Array) -> Value:
    require_float(x)
    if slope.size and (slope == slope.flat[0]).all():
        return b.LeakyRelu(x, alpha=float(slope.flat[0]))
    return b.PRelu(x, portable_slope(x, slope))


@fuse_leaky_relu.rule(Maximum(x, slope * x).giving(sign=1) | Minimum(x, slope * x).giving(sign=-1))
def extreme_of_two_slopes(b: Builder, x: Value, slope: Array, sign: int) -> Value:
    """max(x, a * x) with a ≤ 1, or min(x, a * x) with a ≥ 1 → leaky_relu(x) or prelu(x)"""
    require((sign * slope <= sign).all(), "the slope applies to positive inputs")
    return _leak(b, x, slope)


@fuse_leaky_relu.rule(AnySelect(_positive, x, slope * x) | AnySelect(_negative, slope * x, x))
def selected_slope(b: Builder, x: Value, slope: Array) -> Value:
    """select(x > 0, x, a * x) → leaky_relu(x) or prelu(x)"""
    return _leak(b, x, slope)


@fuse_leaky_relu.rule(Const("mean") * x + Const("spread") * Abs(x))
def mean_of_two_slopes(b: Builder, x: Value, mean: Array, spread: Array) -> Value:
    """(1 + a)/2 * x + (1 - a)/2 * |x| → leaky_relu(x) or prelu(x)"""
    require(mean.shape == spread.shape, "its constants are of different shapes")
    require(np.allclose(mean + spread, 1, rtol=2e-7, atol=0), "it scales positive inputs too")
    return _leak(b, x, np.asarray(mean - spread))
