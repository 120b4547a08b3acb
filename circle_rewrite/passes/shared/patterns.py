"""Groups of operators, and patterns for the usual ways to write a negation or a square."""

from circle_rewrite.ir import Graph, Node
from circle_rewrite.ops import DESCRIBED, RESHAPES, builtin_op
from circle_rewrite.rewrite import ANY, Number, Operator, Pattern
from circle_rewrite.rewrite import operators as op

Arithmetic = op.Add | op.Sub | op.Mul | op.Div
AnyConvolution = op.Conv2D | op.DepthwiseConv2D | op.TransposeConv
AnyLayer = Operator(frozenset(each for each in DESCRIBED.values() if each.is_layer))
Elementwise = Operator(frozenset(each for each in DESCRIBED.values() if each.elementwise))
AnyJoin = op.Concatenation | op.Pack
AnyPad = op.Pad | op.PadV2
AnyClamp = op.Relu | op.Relu6 | op.ReluN1To1 | op.Relu0To1
Activating = Operator(frozenset(each for each in DESCRIBED.values() if each.activates))
AnyReduction = (
    op.Mean | op.Sum | op.ReduceMax | op.ReduceMin | op.ReduceProd | op.ReduceAny | op.ReduceAll
)
AnyReshape = Operator(frozenset(map(builtin_op, RESHAPES)))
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
