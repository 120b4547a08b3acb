"""x * scale + shift with constants, and the operators that it can move across."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Activation, Array, Node, Op, Shape, Value, is_static, product
from circle_rewrite.ops import stored_constant
from circle_rewrite.ops.axes import keeps_last_axis, named_axes
from circle_rewrite.ops.shapes import inverse, numbers
from circle_rewrite.passes.linear.upstream import (
    Routes,
    either_operand,
    every_operand,
    first_operand,
    routes,
)
from circle_rewrite.passes.shared.patterns import AnyReshape
from circle_rewrite.passes.shared.values import numbers_of, require_float
from circle_rewrite.rewrite import (
    Operator,
    broadcasts_to,
    known_shape,
    permutation,
    refuse,
    require,
)
from circle_rewrite.rewrite import operators as op

Scaling = op.Mul | op.Div | op.Neg
Shifting = op.Add | op.Sub
AnyStep = Scaling | Shifting
_Averaging = (
    AnyReshape | op.Transpose | op.Slice | op.StridedSlice | op.MirrorPad | op.BatchToSpaceNd
    | op.DepthToSpace | op.SpaceToDepth | op.Tile | op.ResizeNearestNeighbor | op.ResizeBilinear
    | op.AveragePool2D | op.Mean
)  # fmt: skip
"""Each result is a weighted mean of elements, so any scale and shift commute with them."""
_Rectifying = op.Relu | op.LeakyRelu | op.PRelu
_Maximizing = op.MaxPool2D | op.ReduceMax
_LARGEST_TABLE = 1 << 20
_LONGEST_SUM = 256

CROSSED_BY_BOTH = routes(
    (_Averaging | _Maximizing, first_operand), (op.Concatenation, every_operand)
)
CROSSED_BY_SHIFT = CROSSED_BY_BOTH | routes((op.Add, either_operand), (op.Sub, first_operand))
CROSSED_BY_SCALE = CROSSED_BY_BOTH | routes(
    (_Rectifying | op.Pad | op.Sum | op.Div, first_operand),
    (op.Mul | op.BatchMatMul, either_operand),
    (op.Add | op.Sub, every_operand),
)


class Affine(NamedTuple):
    """x * scale + shift. Both broadcast against x, and have size 1 wherever they do not vary."""

    scale: Array
    shift: Array

    @staticmethod
    def of(scale: Array | float = 1, shift: Array | float = 0) -> "Affine":
        parts = [_compact(np.asarray(part, np.float64)) for part in (scale, shift)]
        require(all(np.isfinite(part).all() for part in parts), "the constant is not finite")
        return Affine(*parts)

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    @property
    def crossable(self) -> dict[Op, Routes]:
        """The operators that it can move across."""
        if not self.shifts:
            return CROSSED_BY_SCALE
        return CROSSED_BY_BOTH if self.scales else CROSSED_BY_SHIFT

    def per_channel(self, count: int) -> tuple[Array, Array]:
        """The scale and the shift for each of `count` positions along the last axis."""
        for part in (self.scale, self.shift):
            require(part.shape in ((), (count,)), "the constant does not vary by channel alone")
        return np.broadcast_to(self.scale, count), np.broadcast_to(self.shift, count)

    def require_commutes_with_activation(self, node: Node) -> None:
        if activation := node.options.get("activation"):
            commutes = activation == Activation.RELU and not self.shifts and self.scale.min() >= 0
            require(commutes, f"{node} has a fused activation")

    def across(self, node: Node, operand: Value, *, upstream: bool) -> "Affine":
        """The map on the other side of a node that has the same effect as this one."""
        self.require_commutes_with_activation(node)
        if (_Rectifying | _Maximizing).matches(node):
            require(self.scale.min() >= 0, f"a negative scale cannot cross {node}")
        if self.shifts and (op.Mean | op.AveragePool2D).matches(node):
            require(_is_short_sum(node), f"{node} adds so many elements that a shift costs digits")

        def carried(part: Array) -> Array:
            return _carrier(node, operand, upstream)(part) if part.ndim else part

        return Affine.of(carried(self.scale), carried(self.shift))


def is_step(node: Node | None, kinds: Operator = AnyStep) -> bool:
    """Whether the node scales or shifts by a constant. This reads no numbers."""
    if not (node and kinds.matches(node)):
        return False
    return node.kind == "NEG" or any(map(stored_constant, node.operands))


def affine_of(node: Node, *, unless_resized: bool = False) -> tuple[Value, Affine]:
    """The operand and the map of a NEG, or of a MUL, DIV, ADD or SUB with a constant.

    The constant does not enlarge the operand. For `unless_resized`, see `broadcasts_to`.
    """
    require_float(node.output)
    if node.kind == "NEG":
        return node.x, Affine.of(-1)
    is_second = bool(stored_constant(node.y))
    x, given = (node.x, node.y) if is_second else (node.y, node.x)
    require(is_second or node.kind != "DIV", "the divisor is not a constant")
    c = numbers_of(given)
    require(c.size and c.dtype == np.float32, f"{given.name!r} is empty or not float32")
    fits = not c.ndim or broadcasts_to(c, x, unless_resized=unless_resized)
    require(fits, "the constant would enlarge the result")
    if node.kind == "SUB":
        return x, Affine.of(shift=-c) if is_second else Affine.of(-1, c)
    if node.kind == "DIV":
        require(c.all(), "it divides by zero")
        return x, Affine.of(1 / c.astype(np.float64))
    return x, Affine.of(c) if node.kind == "MUL" else Affine.of(shift=c)


def _is_short_sum(average: Node) -> bool:
    if average.kind == "MEAN":
        count = product(known_shape(average.x)[axis] for axis in named_axes(average))
    else:
        count = average.filter_height * average.filter_width
    return isinstance(count, int) and count <= _LONGEST_SUM


def _compact(table: Array) -> Array:
    """The smallest array that broadcasts to the same numbers."""
    for axis in range(table.ndim):
        if (table == (first := table.take([0], axis))).all():
            table = first
    start = next((axis for axis, size in enumerate(table.shape) if size != 1), table.ndim)
    return table.reshape(table.shape[start:])


def _carrier(node: Node, operand: Value, upstream: bool) -> Callable[[Array], Array]:
    """Rearranges a table of numbers for the elements on the other side of a node."""
    inner, outer = known_shape(operand), known_shape(node.output)
    if AnyReshape.matches(node):
        source, target = (outer, inner) if upstream else (inner, outer)
        return lambda table: reshaped_table(table, source, target)
    if node.kind == "TRANSPOSE":
        perm = permutation(numbers(node.perm))
        axes = inverse(perm) if upstream else perm
        return lambda table: np.array(table, ndmin=len(perm)).transpose(axes)

    def channels(table: Array) -> Array:
        require(table.ndim == 1, f"the constant varies along an axis that {node} may change")
        if node.kind == "CONCATENATION" and upstream and node.axis in (-1, len(outer) - 1):
            sizes = tuple(known_shape(value)[-1] for value in node.values)
            if is_static(sizes) and all(sizes):
                position = node.values.index(operand)
                return table[sum(sizes[:position]) :][: sizes[position]]
        is_kept = outer[-1:] == table.shape and keeps_last_axis(node, node.inputs.index(operand))
        require(is_kept, f"{node} does not keep the channels")
        return table

    return channels


def reshaped_table(table: Array, source: Shape, target: Shape) -> Array:
    """In memory order the table repeats. Find the last axes of `target` that hold whole periods."""
    period = source[-table.ndim :]
    if is_static(period) and (length := math.prod(period)):
        for rank in range(1, len(target) + 1):
            block = target[-rank:]
            if not (is_static(block) and 0 < math.prod(block) <= _LARGEST_TABLE):
                break
            if math.prod(block) % length == 0:
                return np.resize(np.broadcast_to(table, period), block)
    return refuse("the reshape does not keep the channels")
