"""Checks on reductions whose result is broadcast back, as in normalizations and softmax."""

import math

from circle_rewrite.ir import Node, Value, product
from circle_rewrite.ir.dims import only_resizable
from circle_rewrite.ops.shapes import reduced_shape
from circle_rewrite.passes.shared.values import at_rank, reduced_axes, scalar_of
from circle_rewrite.rewrite import ANY, Operator, Pattern, known_shape, refuse, require
from circle_rewrite.rewrite.patterns import NodePattern


def reduced(reduction: Operator, x: Pattern, label: str) -> NodePattern:
    """A reduction of `x` over any axes. The rule gets the node."""
    return reduction(x, ..., keep_dims=ANY).node(label)


def long_axes(reduction: Node) -> list[int]:
    """The axes that a reduction shortens: those of size 1 make no difference."""
    return [axis for axis in reduced_axes(reduction) if known_shape(reduction.x)[axis] != 1]


def require_mean(total: Node, constant: Value, divides: bool) -> None:
    """The SUM over or times the constant is a mean."""
    count = product(known_shape(total.x)[axis] for axis in long_axes(total))
    require(not only_resizable((count,)), "an app may resize what it sums; see --fixed-shapes")
    if not (isinstance(count, int) and count):
        refuse("the number of elements is not known")
    is_count = math.isclose(scalar_of(constant), count if divides else 1 / count, rel_tol=1e-6)
    require(is_count, f"the constant does not divide by {count}, the number of elements")


def require_lined_up(reduction: Node, *statistics: Value | None) -> None:
    """Each statistic broadcasts against the reduction's input as it would with `keep_dims`."""
    axes = long_axes(reduction)
    kept = reduced_shape(known_shape(reduction.x), axes, keep_dims=True)
    for value in filter(None, statistics):
        lines_up = at_rank(known_shape(value), len(kept)) == kept
        require(lines_up, f"{value.name!r} does not line up with the axes that were reduced")


def require_last_axis(reduction: Node, statistic: Value) -> None:
    shape = known_shape(reduction.x)
    last = [] if shape[-1:] == (1,) else [len(shape) - 1]
    require(long_axes(reduction) == last, f"{reduction} is not over the last axis alone")
    require_lined_up(reduction, statistic)
