"""Groups of operators, and patterns for the usual ways to write a negation or a square."""

from collections.abc import Callable, Iterable

from circle_rewrite.ir import Graph, Node, Op
from circle_rewrite.ops import DESCRIBED, JOINS, PADS, RESHAPES, builtin_op
from circle_rewrite.ops.functions import CLAMPS
from circle_rewrite.rewrite import ANY, Number, Operator, Pattern
from circle_rewrite.rewrite import operators as op


def operators_where(holds: Callable[[Op], object]) -> Operator:
    return Operator(frozenset(filter(holds, DESCRIBED.values())))


def operators_named(names: Iterable[str]) -> Operator:
    return Operator(frozenset(map(builtin_op, names)))


Arithmetic = op.Add | op.Sub | op.Mul | op.Div
AnyConvolution = operators_where(lambda each: each.is_layer and each.has_window)
AnyLayer = operators_where(lambda each: each.is_layer)
Elementwise = operators_where(lambda each: each.elementwise)
AnyJoin = operators_named(JOINS)
AnyPad = operators_named(PADS)
AnyClamp = operators_named(CLAMPS)
Activating = operators_where(lambda each: each.activates)
AnyReduction = operators_where(lambda each: "keep_dims" in each.defaults)
AnyReshape = operators_named(RESHAPES)
AnySelect = op.Select | op.SelectV2


def nodes_of(operator: Operator, graph: Graph) -> list[Node]:
    """The nodes that `operator` matches. Graph steps start here, since they run so often."""
    ops = operator.ops
    return [node for node in graph if node.op in ops and not node.pinned]


def negated(x: Pattern, tolerance: float | None = None) -> Pattern:
    return -x | x * Number(-1, tolerance) | 0 - x


def squared(x: Pattern) -> Pattern:
    return op.Square(x) | x * x | op.Pow(x, 2)


def maybe_reshaped(x: Pattern) -> Pattern:
    """`x`, or its elements in another shape."""
    return x | AnyReshape(x, ..., options=ANY)
