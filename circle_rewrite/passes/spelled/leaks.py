"""Activations that choose between x and a function of it: LEAKY_RELU, PRELU and ELU."""

from circle_rewrite.ir import Array, Value
from circle_rewrite.passes.spelled.prelu import portable_slope
from circle_rewrite.passes.spelled.spellings import require_float
from circle_rewrite.rewrite import Builder, Const, Pass, Pattern, Phase, Var, require
from circle_rewrite.rewrite.operators import (
    Exp,
    Greater,
    GreaterEqual,
    Less,
    LessEqual,
    Maximum,
    Minimum,
    Select,
    SelectV2,
)

fuse_leaky_relu = Pass(
    "fuse_leaky_relu", "A choice between x and a * x becomes LEAKY_RELU or PRELU.", Phase.RECOGNIZE
)
fuse_elu = Pass("fuse_elu", "A choice between x and exp(x) - 1 becomes ELU.", Phase.RECOGNIZE)

x, slope = Var("x"), Const("slope")


def _x_if_positive_else(otherwise: Pattern) -> Pattern:
    """Both branches have to be 0 at 0, so that it does not matter which one takes it."""
    above, below, choose = Greater | GreaterEqual, Less | LessEqual, Select | SelectV2
    return choose(above(x, 0) | below(0, x), x, otherwise) | choose(
        below(x, 0) | above(0, x), otherwise, x
    )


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


@fuse_leaky_relu.rule(_x_if_positive_else(slope * x))
def selected_slope(b: Builder, x: Value, slope: Array) -> Value:
    """select(x > 0, x, a * x) → leaky_relu(x) or prelu(x)"""
    return _leak(b, x, slope)


_exp = Exp(x | Minimum(x, 0))


@fuse_elu.rule(_x_if_positive_else(_exp - 1 | _exp + -1))
def spelled_out_elu(b: Builder, x: Value) -> Value:
    """select(x > 0, x, exp(x) - 1) → elu(x)"""
    require_float(x)
    return b.Elu(x)
