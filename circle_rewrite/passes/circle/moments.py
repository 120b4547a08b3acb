"""How exporters spell the statistics of a normalization.

A statistic may be reshaped at any step. That keeps its elements in order, so only its shape where
it meets the data again has to be checked.
"""

import math

from circle_rewrite.ir import Node, Value, product
from circle_rewrite.ops import constant
from circle_rewrite.ops.shapes import axes_of
from circle_rewrite.rewrite import ANY, Builder, Const, Pattern, Var, known_shape, refuse, require
from circle_rewrite.rewrite.operators import Mean, Pow, Reshape, Rsqrt, Sqrt, Square, Sum


def reshaped(statistic: Pattern) -> Pattern:
    return statistic | Reshape(statistic, ...)


def squared(x: Pattern) -> Pattern:
    return Square(x) | x * x | Pow(x, 2)


def average(x: Pattern, label: str) -> Pattern:
    """MEAN, or SUM over a count. `averaged_axes` has to confirm a match."""
    mean, total = (
        reshaped(reduce(x, Var(f"{label} axes"), keep_dims=ANY).node(label))
        for reduce in (Mean, Sum)
    )
    share, count = Const(f"{label} share"), Const(f"{label} count")
    return mean | reshaped(total * share | total / count)


def deviation(variance: Pattern) -> Pattern:
    """sqrt(variance + epsilon), under the label "spread"."""
    return _root(_shifted(variance)).named("spread")


def inverse_deviation(variance: Pattern) -> Pattern:
    """1 / sqrt(variance + epsilon), under the label "spread"."""
    shifted = _shifted(variance)
    return reshaped(Rsqrt(shifted) | Pow(shifted, -0.5) | 1 / _root(shifted)).named("spread")


def _shifted(variance: Pattern) -> Pattern:
    return reshaped(variance + Const("epsilon"))


def _root(x: Pattern) -> Pattern:
    return reshaped(Sqrt(x) | Pow(x, 0.5))


def single_number(b: Builder, label: str) -> float:
    value = b.value(label)
    numbers = constant(value)
    if numbers is None or numbers.size != 1:
        refuse(f"{value.name!r} is not a single number")
    return float(numbers.item())


def averaged_axes(b: Builder, label: str, x: Value, statistic: Value) -> set[int]:
    """The axes of `x`, other than of size 1, that a match of `average` goes over.

    `statistic` is what has become of that average when it is broadcast against `x`.
    """
    bindings = b.match.bindings
    reduction: Node = bindings[label]
    shape = known_shape(x)
    require(reduction.x.shape == shape, "the statistics are of a tensor of another shape")
    axes = axes_of(reduction.axes, len(shape))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    found = known_shape(statistic)
    require(
        (1,) * (len(kept) - len(found)) + found == kept,
        f"{statistic.name!r} does not line up with the axes that it was taken over",
    )
    if reduction.kind == "SUM":
        count = product(shape[axis] for axis in axes)
        is_mean = isinstance(count, int) and math.isclose(
            single_number(b, f"{label} share") * count
            if f"{label} share" in bindings
            else single_number(b, f"{label} count") / max(count, 1),
            1,
            rel_tol=1e-6,
        )
        require(is_mean, "the sum is not divided by the number of its terms")
    return {axis for axis in axes if shape[axis] != 1}
