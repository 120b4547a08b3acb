"""Replaces a choice between x and a * x by LEAKY_RELU, or by PRELU for several slopes."""

import numpy as np

from circle_rewrite.ir import Array, Value
from circle_rewrite.passes.recognize.prelu import portable_slope
from circle_rewrite.passes.shared.patterns import AnySelect
from circle_rewrite.passes.shared.values import require_float
from circle_rewrite.rewrite import Builder, Const, Pass, Var, require
from circle_rewrite.rewrite import operators as op

fuse_leaky_relu = Pass(
    "fuse_leaky_relu", "A choice between x and a * x becomes LEAKY_RELU or PRELU."
)

x, slope = Var("x"), Const("slope")

_above, _below = op.Greater | op.GreaterEqual, op.Less | op.LessEqual
_positive, _negative = _above(x, 0) | _below(0, x), _below(x, 0) | _above(0, x)


def _leaky_relu(b: Builder, x: Value, slope: Array) -> Value:
    require_float(x)
    if slope.size and (slope == slope.flat[0]).all():
        return b.LeakyRelu(x, alpha=float(slope.flat[0]))
    return b.PRelu(x, portable_slope(x, slope))


@fuse_leaky_relu.rule(
    op.Maximum(x, slope * x).giving(sign=1) | op.Minimum(x, slope * x).giving(sign=-1)
)
def extreme_of_two_slopes(b: Builder, x: Value, slope: Array, sign: int) -> Value:
    """max(x, a * x) with a ≤ 1, or min(x, a * x) with a ≥ 1 → leaky_relu(x) or prelu(x)"""
    require((sign * slope <= sign).all(), "the slope applies to positive inputs")
    return _leaky_relu(b, x, slope)


@fuse_leaky_relu.rule(AnySelect(_positive, x, slope * x) | AnySelect(_negative, slope * x, x))
def selected_slope(b: Builder, x: Value, slope: Array) -> Value:
    """select(x > 0, x, a * x) → leaky_relu(x) or prelu(x)"""
    return _leaky_relu(b, x, slope)


@fuse_leaky_relu.rule(Const("mean") * x + Const("spread") * op.Abs(x))
def mean_of_two_slopes(b: Builder, x: Value, mean: Array, spread: Array) -> Value:
    """(1 + a)/2 * x + (1 - a)/2 * |x| → leaky_relu(x) or prelu(x)"""
    require(mean.shape == spread.shape, "its constants are of different shapes")
    require(np.allclose(mean + spread, 1, rtol=2e-7, atol=0), "it scales positive inputs too")
    return _leaky_relu(b, x, np.asarray(mean - spread))
