"""Reductions whose result is broadcast back against their input, as in norms and softmax."""

from circle_rewrite.ir import Node, Value
from circle_rewrite.ops.shapes import axes_of
from circle_rewrite.passes.shared.values import at_rank
from circle_rewrite.rewrite import ANY, Operator, Pattern, known_shape, require
from circle_rewrite.rewrite.patterns import NodePattern


def reduced(reduction: Operator, x: Pattern, label: str) -> NodePattern:
    """A reduction of `x` over any axes. The rule gets the node."""
    return reduction(x, ..., keep_dims=ANY).node(label)


def long_axes(reduction: Node) -> list[int]:
    """The axes that a reduction shortens: those of size 1 make no difference."""
    shape = known_shape(reduction.x)
    require(shape, "the input is a scalar")
    return [axis for axis in axes_of(reduction.axes, len(shape)) if shape[axis] != 1]


def require_lined_up(reduction: Node, *statistics: Value | None) -> None:
    """Each statistic broadcasts against the reduction's input as it would with `keep_dims`."""
    axes = long_axes(reduction)
    kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(known_shape(reduction.x)))
    for value in filter(None, statistics):
        lines_up = at_rank(known_shape(value), len(kept)) == kept
        require(lines_up, f"{value.name!r} does not line up with the axes that were reduced")


def require_last_axis(reduction: Node, statistic: Value) -> None:
    shape = known_shape(reduction.x)
    last = [] if shape[-1:] == (1,) else [len(shape) - 1]
    require(long_axes(reduction) == last, f"{reduction} is not over the last axis alone")
    require_lined_up(reduction, statistic)
