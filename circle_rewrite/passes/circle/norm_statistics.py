"""Patterns for the mean and the deviation in a decomposed normalization.

A statistic may be reshaped at any step. That keeps its elements in order, so only its shape where
it meets the data again has to be checked.
"""

from circle_rewrite.ir import Node, Value
from circle_rewrite.passes.recognize.row_reductions import (
    long_axes,
    reduced,
    require_lined_up,
    require_mean,
)
from circle_rewrite.passes.shared.patterns import maybe_reshaped
from circle_rewrite.passes.shared.values import scalar_of
from circle_rewrite.rewrite import Builder, Pattern, Weights, known_shape, require
from circle_rewrite.rewrite.operators import Mean, Pow, Rsqrt, Sqrt, Sum


def average(x: Pattern, label: str) -> Pattern:
    """MEAN, or SUM over a count. `averaged_axes` has to confirm a match."""
    mean, total = (maybe_reshaped(reduced(reduction, x, label)) for reduction in (Mean, Sum))
    return mean | maybe_reshaped(
        total * Weights(f"{label} share") | total / Weights(f"{label} count")
    )


def deviation(variance: Pattern) -> Pattern:
    """sqrt(variance + epsilon), under the label "spread"."""
    return _root(_shifted(variance)).named("spread")


def inverse_deviation(variance: Pattern) -> Pattern:
    """1 / sqrt(variance + epsilon), under the label "spread"."""
    shifted = _shifted(variance)
    return maybe_reshaped(Rsqrt(shifted) | Pow(shifted, -0.5) | 1 / _root(shifted)).named("spread")


def _shifted(variance: Pattern) -> Pattern:
    return maybe_reshaped(variance + Weights("epsilon"))


def _root(x: Pattern) -> Pattern:
    return maybe_reshaped(Sqrt(x) | Pow(x, 0.5))


def norm_epsilon(b: Builder) -> float:
    """The matched epsilon, if the options of a Circle operator can hold it."""
    epsilon = scalar_of(b.value("epsilon"))
    require(epsilon, "epsilon is 0, for which onert takes a default of its own")
    return epsilon


def averaged_axes(b: Builder, label: str, x: Value, statistic: Value) -> list[int]:
    """The axes of `x`, other than of size 1, that a match of `average` goes over.

    `statistic` is what has become of that average when it is broadcast against `x`.
    """
    labels, shape = b.match.bindings, known_shape(x)
    reduction: Node = labels[label]
    require(reduction.x.shape == shape, "the statistics are of a tensor of another shape")
    require_lined_up(reduction, statistic)
    if reduction.kind == "SUM":
        count = labels.get(f"{label} count")
        require_mean(reduction, count or labels[f"{label} share"], divides=bool(count))
    return long_axes(reduction)
