"""Operators that are spelled with a SUM: MEAN, SOFTMAX, LOG_SOFTMAX and L2_NORMALIZATION."""

import math

from circle_rewrite.ir import Node, Value, product
from circle_rewrite.passes.shared.patterns import maybe_reshaped, squared
from circle_rewrite.passes.shared.rounding import require_no_step_follows
from circle_rewrite.passes.shared.values import require_float, require_small, scalar
from circle_rewrite.passes.spelled.statistics import long_axes, reduced, require_last_axis
from circle_rewrite.rewrite import (
    Builder,
    Pass,
    Pattern,
    Phase,
    Var,
    Weights,
    known_shape,
    refuse,
    require,
)
from circle_rewrite.rewrite.operators import (
    Exp,
    Log,
    LogSoftmax,
    Maximum,
    ReduceMax,
    Rsqrt,
    Softmax,
    Sqrt,
    Sum,
)

fuse_mean = Pass("fuse_mean", "SUM over n elements times 1/n becomes MEAN.", Phase.RECOGNIZE)
fuse_softmax = Pass("fuse_softmax", "exp(x) / sum(exp(x)) becomes SOFTMAX.", Phase.RECOGNIZE)
fuse_log_softmax = Pass(
    "fuse_log_softmax", "x - log(sum(exp(x))) becomes LOG_SOFTMAX.", Phase.RECOGNIZE
)
fuse_l2_normalization = Pass(
    "fuse_l2_normalization", "x / max(|x|, 1e-6) becomes L2_NORMALIZATION.", Phase.RECOGNIZE
)
approximate_l2_normalization = Pass(
    "approximate_l2_normalization",
    "x / |x| with any small epsilon becomes L2_NORMALIZATION. Very short vectors change.",
    Phase.RECOGNIZE,
    default=False,
    tolerance=1e-3,
)

_KERNEL_EPSILON = 1e-6
"""L2_NORMALIZATION divides by at least this."""
_LARGEST_EPSILON = 1e-3

x, c = Var("x"), Weights("c")

_sum = maybe_reshaped(reduced(Sum, x, "total")).named("sums")


@fuse_mean.rule((_sum * c).giving(power=-1) | (_sum / c).giving(power=1))
def sum_over_count(b: Builder, x: Value, total: Node, sums: Value, c: Value, power: int) -> Value:
    """sum(x) / n or sum(x) * (1/n) → mean(x)"""
    require_float(x)
    count = product(known_shape(x)[axis] for axis in long_axes(total))
    if not (isinstance(count, int) and count):
        refuse("the number of elements is not known")
    is_count = math.isclose(scalar(c) or 0, count**power, rel_tol=1e-6)
    require(is_count, f"the constant does not divide by {count}, the number of elements")
    if count.bit_count() > 1:  # Some kernels of MEAN divide, and others multiply.
        require_no_step_follows(b.result)
    mean = b.Mean(x, total.axes, keep_dims=total.keep_dims)
    return b.like(sums.producer, mean) if sums.producer and sums is not total.output else mean


_exp = Exp(x)
_sum_of_exp = reduced(Sum, _exp, "total")
_divisor = maybe_reshaped(_sum_of_exp).named("statistic")
_maximum = maybe_reshaped(reduced(ReduceMax, x, "maximum")).named("shift")


@fuse_softmax.rule(
    _exp / _divisor | _exp * maybe_reshaped(1 / maybe_reshaped(_sum_of_exp)).named("statistic")
)
def spelled_out_softmax(b: Builder, x: Value, total: Node, statistic: Value) -> Value:
    """exp(x) / sum(exp(x)) over the last axis → softmax(x)"""
    require_last_axis(total, statistic)
    return b.Softmax(x)


@fuse_log_softmax.rule(x - maybe_reshaped(Log(maybe_reshaped(_sum_of_exp))).named("statistic"))
def spelled_out_log_softmax(b: Builder, x: Value, total: Node, statistic: Value) -> Value:
    """x - log(sum(exp(x))) over the last axis → log_softmax(x)"""
    require_last_axis(total, statistic)
    require_small(x)
    return b.LogSoftmax(x)


@fuse_softmax.rule(Softmax(x - _maximum))
@fuse_log_softmax.rule(LogSoftmax(x - _maximum))
def needless_maximum(b: Builder, x: Value, shift: Value) -> Value:
    """softmax(x - max(x)) → softmax(x), since the kernel subtracts it too; likewise log_softmax"""
    require(known_shape(shift)[-1:] in ((), (1,)), "the maximum varies along the last axis")
    return b.like(b.root, x)


def _floored(operand: Pattern, power: float) -> Pattern:
    """`operand`, perhaps kept away from 0. A floor of c is one of c ** power on the length."""
    operand = maybe_reshaped(operand)
    floored = Maximum(operand, c).giving(is_added=False) | (operand + c).giving(is_added=True)
    return maybe_reshaped(floored.giving(power=power))


_squares = reduced(Sum, squared(x), "total")
_under_root = _floored(_squares, 0.5) | maybe_reshaped(_squares)
_length = maybe_reshaped(Sqrt(_under_root)) | _floored(Sqrt(maybe_reshaped(_squares)), 1)
_NORMALIZED = x / _length.named("statistic") | x * maybe_reshaped(Rsqrt(_under_root)).named(
    "statistic"
)


def _epsilon(c: Value | None, power: float) -> float:
    if c is None:
        return 0
    if (number := scalar(c)) is None or not number >= 0:
        refuse("its epsilon is not one positive number")
    return math.pow(number, power)


def _normalized(b: Builder, x: Value, total: Node, statistic: Value) -> Value:
    require(total.x.shape == x.shape, "the exponent enlarges the input")
    require_last_axis(total, statistic)
    return b.L2Normalization(x)


@fuse_l2_normalization.rule(_NORMALIZED)
def spelled_out_l2_normalization(
    b: Builder, x: Value, total: Node, statistic: Value, c: Value, power: float, is_added: bool
) -> Value:
    """x * rsqrt(max(sum(x²), 1e-12)) or x / max(|x|, 1e-6) over the last axis →
    l2_normalization(x)"""
    require(
        not is_added and math.isclose(_epsilon(c, power), _KERNEL_EPSILON, rel_tol=1e-5),
        "its epsilon is not the kernel's; approximate_l2_normalization accepts that",
    )
    require_small(x)
    return _normalized(b, x, total, statistic)


@approximate_l2_normalization.rule(_NORMALIZED)
def l2_normalization_with_other_epsilon(
    b: Builder, x: Value, total: Node, statistic: Value, c: Value | None, power: float
) -> Value:
    """x / |x| over the last axis, with no epsilon or one of up to 1e-3 → l2_normalization(x)"""
    require(_epsilon(c, power) <= _LARGEST_EPSILON * (1 + 1e-5), "its epsilon is too large")
    return _normalized(b, x, total, statistic)
