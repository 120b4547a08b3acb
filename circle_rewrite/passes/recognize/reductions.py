"""Replaces a decomposed MEAN, SOFTMAX, LOG_SOFTMAX or L2_NORMALIZATION by the builtin."""

import math

from circle_rewrite.ir import Node, Value
from circle_rewrite.passes.recognize.row_reductions import reduced, require_last_axis, require_mean
from circle_rewrite.passes.shared.patterns import maybe_reshaped, squared
from circle_rewrite.passes.shared.values import require_float, scalar_of
from circle_rewrite.rewrite import Builder, Pass, Pattern, Var, Weights, known_shape, require
from circle_rewrite.rewrite import operators as op

fuse_mean = Pass("fuse_mean", "SUM over n elements times 1/n becomes MEAN.")
fuse_softmax = Pass("fuse_softmax", "exp(x) / sum(exp(x)) becomes SOFTMAX.")
fuse_log_softmax = Pass("fuse_log_softmax", "x - log(sum(exp(x))) becomes LOG_SOFTMAX.")
fuse_l2_normalization = Pass(
    "fuse_l2_normalization", "x / max(|x|, 1e-6) becomes L2_NORMALIZATION."
)
approximate_l2_normalization = Pass(
    "approximate_l2_normalization",
    "x / |x| with any small epsilon becomes L2_NORMALIZATION. Very short vectors change.",
    tolerance=1e-3,
)

_KERNEL_EPSILON = 1e-6
"""L2_NORMALIZATION divides by at least this."""
_LARGEST_EPSILON = 1e-3

x, c = Var("x"), Weights("c")

_sum = maybe_reshaped(reduced(op.Sum, x, "total")).named("sums")


@fuse_mean.rule(_sum * c | _sum / c)
def sum_over_count(b: Builder, x: Value, total: Node, sums: Value, c: Value) -> Value:
    """sum(x) / n or sum(x) * (1/n) → mean(x)"""
    require_float(x)
    require_mean(total, c, divides=b.root.kind == "DIV")
    mean = b.Mean(x, total.axes, keep_dims=total.keep_dims)
    return b.like(sums.producer, mean) if sums.producer and sums is not total.output else mean


_exp = op.Exp(x)
_sum_of_exp = reduced(op.Sum, _exp, "total")
_divisor = maybe_reshaped(_sum_of_exp).named("statistic")
_maximum = maybe_reshaped(reduced(op.ReduceMax, x, "maximum")).named("shift")


@fuse_softmax.rule(
    _exp / _divisor | _exp * maybe_reshaped(1 / maybe_reshaped(_sum_of_exp)).named("statistic")
)
def decomposed_softmax(b: Builder, x: Value, total: Node, statistic: Value) -> Value:
    """exp(x) / sum(exp(x)) over the last axis → softmax(x)"""
    require_last_axis(total, statistic)
    return b.Softmax(x)


@fuse_log_softmax.rule(x - maybe_reshaped(op.Log(maybe_reshaped(_sum_of_exp))).named("statistic"))
def decomposed_log_softmax(b: Builder, x: Value, total: Node, statistic: Value) -> Value:
    """x - log(sum(exp(x))) over the last axis → log_softmax(x)"""
    require_last_axis(total, statistic)
    return b.LogSoftmax(x)


@fuse_softmax.rule(op.Softmax(x - _maximum))
@fuse_log_softmax.rule(op.LogSoftmax(x - _maximum))
def needless_maximum(b: Builder, x: Value, shift: Value) -> Value:
    """softmax(x - max(x)) → softmax(x), since the kernel subtracts it too; likewise log_softmax"""
    require(known_shape(shift)[-1:] in ((), (1,)), "the maximum varies along the last axis")
    return b.like(b.root, x)


def _floored(operand: Pattern, power: float) -> Pattern:
    """`operand`, perhaps kept away from 0. A floor of c is one of c ** power on the length."""
    operand = maybe_reshaped(operand)
    floored = op.Maximum(operand, c).giving(is_added=False) | (operand + c).giving(is_added=True)
    return maybe_reshaped(floored.giving(power=power))


_squares = reduced(op.Sum, squared(x), "total")
_under_root = _floored(_squares, 0.5) | maybe_reshaped(_squares)
_length = maybe_reshaped(op.Sqrt(_under_root)) | _floored(op.Sqrt(maybe_reshaped(_squares)), 1)
_inverse_length = maybe_reshaped(op.Rsqrt(_under_root))
_NORMALIZED = x / _length.named("statistic") | x * _inverse_length.named("statistic")


def _epsilon(c: Value | None, power: float) -> float:
    number = scalar_of(c) if c else 0
    require(number >= 0, "its epsilon is negative")
    return math.pow(number, power) if number else 0


def _normalized(b: Builder, x: Value, total: Node, statistic: Value) -> Value:
    require(total.x.shape == x.shape, "the exponent enlarges the input")
    require_last_axis(total, statistic)
    return b.L2Normalization(x)


@fuse_l2_normalization.rule(_NORMALIZED)
def decomposed_l2_normalization(
    b: Builder, x: Value, total: Node, statistic: Value, c: Value, power: float, is_added: bool
) -> Value:
    """x * rsqrt(max(sum(x²), 1e-12)) or x / max(|x|, 1e-6) over the last axis →
    l2_normalization(x)"""
    require(
        not is_added and math.isclose(_epsilon(c, power), _KERNEL_EPSILON, rel_tol=1e-5),
        "its epsilon is not the kernel's; approximate_l2_normalization accepts that",
    )
    return _normalized(b, x, total, statistic)


@approximate_l2_normalization.rule(_NORMALIZED)
def l2_normalization_with_other_epsilon(
    b: Builder, x: Value, total: Node, statistic: Value, c: Value | None, power: float
) -> Value:
    """x / |x| over the last axis, with no epsilon or one of up to 1e-3 → l2_normalization(x)"""
    require(_epsilon(c, power) <= _LARGEST_EPSILON * (1 + 1e-5), "its epsilon is too large")
    return _normalized(b, x, total, statistic)
