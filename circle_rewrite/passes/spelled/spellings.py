"""The ways to write a few small things, as patterns that larger ones are made of."""

import math

from circle_rewrite.ir import Activation, DType, Node, Shape, Value, hint, is_static, product
from circle_rewrite.ops import builtin_op, real_constant, stored_constant
from circle_rewrite.ops.elementwise import CLAMPS
from circle_rewrite.ops.shapes import axes_of
from circle_rewrite.rewrite import ANY, Number, Operator, Pattern, known_shape, require
from circle_rewrite.rewrite.operators import ExpandDims, Pow, Reshape, Square
from circle_rewrite.rewrite.patterns import NodePattern

FUSED_CLAMPS = {each.value: builtin_op(each.name) for each in Activation if each.name in CLAMPS}
"""The operator that each fused activation equals. Kernels ignore the other activations."""

_MOST_COPIES_OF_A_SCALAR = 4096
_MOST_WITHOUT_XNNPACK = 1 << 14


def scalar(value: Value) -> float | None:
    """The one number that a constant consists of. Large constants are not read."""
    if not (stored_constant(value) and is_static(value.shape)):
        return None
    if not 0 < math.prod(value.shape) <= _MOST_COPIES_OF_A_SCALAR:
        return None
    numbers = real_constant(value)
    if numbers is None or numbers.dtype.kind != "f" or (numbers != numbers.flat[0]).any():
        return None
    return float(numbers.flat[0])


def require_float(value: Value) -> None:
    require(value.dtype is DType.FLOAT32, f"it is {value.dtype}, not float32")


def require_small(x: Value) -> None:
    """For an operator that XNNPACK lacks, although it runs the operator's parts."""
    size = hint(product(known_shape(x)))
    require(size <= _MOST_WITHOUT_XNNPACK, f"on {size:,} elements XNNPACK runs the parts faster")


def negated(x: Pattern) -> Pattern:
    # The tolerance is for a quantized -1, which is a scale times an integer.
    return -x | x * Number(-1, tolerance=1e-7) | 0 - x


def squared(x: Pattern) -> Pattern:
    return Square(x) | x * x | Pow(x, 2)


def reshaped(x: Pattern) -> Pattern:
    """`x`, or its elements in another shape."""
    return x | (Reshape | ExpandDims)(x, ...)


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
        shape: Shape = known_shape(value)
        require(
            (1,) * (len(kept) - len(shape)) + shape == kept,
            f"{value.name!r} does not line up with the axes that were reduced",
        )


def require_last_axis(reduction: Node, statistic: Value) -> None:
    shape = known_shape(reduction.x)
    last = [] if shape[-1:] == (1,) else [len(shape) - 1]
    require(long_axes(reduction) == last, f"{reduction} is not over the last axis alone")
    require_lined_up(reduction, statistic)
