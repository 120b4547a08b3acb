"""Removes BROADCAST_TO, TILE, FILL and RESHAPE before an operator that broadcasts itself."""

from circle_rewrite.ir import Node, Value
from circle_rewrite.ops import constant
from circle_rewrite.ops.shapes import broadcast, numbers
from circle_rewrite.passes.shared.patterns import Arithmetic, operators_where
from circle_rewrite.passes.shared.values import at_rank, is_tiny, with_operand
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    Builder,
    Operator,
    Pass,
    Pattern,
    Var,
    Weights,
    known_shape,
    require,
    static_shape,
)
from circle_rewrite.rewrite import operators as op
from circle_rewrite.rewrite.conditions import producer_of

remove_explicit_broadcast = Pass(
    "remove_explicit_broadcast",
    "BROADCAST_TO, TILE, FILL and RESHAPE are removed where the next operator broadcasts itself.",
)

_Elementwise = operators_where(
    lambda each: each.elementwise and each.evaluate and not each.variadic
)

x, y = Var("x"), Var("y")
_others = Weights("second", optional=True), Weights("third", optional=True)


def _either_side(operator: Operator, operand: Pattern) -> Pattern:
    left, right = (operator(*pair, activation=ANY) for pair in ((operand, y), (y, operand)))
    return left.node("node") | right.node("node")


def _enlarged(operand: Pattern) -> Pattern:
    repeated, filled = (op.BroadcastTo | op.Tile)(operand, ...), op.Fill(Var("shape"), operand)
    return (repeated.kept() | filled.kept()).named("large")


@remove_explicit_broadcast.rule(_either_side(Arithmetic, _enlarged(x)))
def broadcast_operand(b: Builder, node: Node, large: Value, x: Value) -> Value:
    """broadcast(x) + y → x + y, if y makes the result as large, and likewise for -, * and /"""
    # The other binary operators' builtin kernels are several times slower when they broadcast.
    _require_broadcast(large, x)
    return _broadcasting(b, node, large, x)


@remove_explicit_broadcast.rule(
    _Elementwise(_enlarged(Weights("x")), *_others, options=ANY, activation=ANY).node("node")
)
def broadcast_last(b: Builder, node: Node, large: Value, x: Value) -> Value:
    """f(broadcast(c), scalars) → broadcast(f(c, scalars)), which can then be folded"""
    _require_broadcast(large, x)
    require(all(v is large or is_tiny(v) for v in node.operands), "another operand is large")
    small = b.like(node, *with_operand(node, large, x))
    require(is_tiny(small) and constant(x) is not None, "the constant is large")
    # BROADCAST_TO needs a newer runtime than TILE and FILL, so the same operator is used again.
    enlarge = producer_of(large)
    if enlarge.kind == "BROADCAST_TO":
        return b.BroadcastTo(small, static_shape(b.result))
    require(small.shape == x.shape, "another operand enlarges the constant")
    require(enlarge.inputs.count(x) == 1, "the constant is also its own size")
    result = b.like(enlarge, *with_operand(enlarge, x, small))
    result.shape = large.shape
    return result


def _require_broadcast(large: Value, x: Value) -> None:
    if large.producer and large.producer.kind == "TILE":
        pairs = zip(known_shape(x), numbers(large.producer.multiples), strict=True)
        require(all(1 in pair for pair in pairs), "the TILE repeats more than one element")


@remove_explicit_broadcast.rule(
    _either_side(
        Arithmetic | op.Maximum | op.Minimum | op.SquaredDifference,
        op.Reshape(x, ...).kept().named("reshaped"),
    ),
    quantized=ANY_SCALE,
)
def leading_ones(b: Builder, node: Node, reshaped: Value, x: Value, y: Value) -> Value:
    """reshape(x) + y → x + y, if the reshape only adds or drops leading axes of size 1"""
    rank = max(len(known_shape(x)), len(known_shape(reshaped)))
    is_alike = at_rank(known_shape(x), rank) == at_rank(known_shape(reshaped), rank)
    require(is_alike, "the reshape does more than change leading axes of size 1")
    require(x.quantization == reshaped.quantization, "the reshape changes the quantization")
    # ADD and MUL compare shapes after padding. The others would switch to another kernel.
    same_kernel = node.kind in ("ADD", "MUL") or y.shape not in (x.shape, reshaped.shape)
    is_harmless = not x.quantization and (Arithmetic.matches(node) or is_tiny(b.result))
    require(same_kernel or is_harmless, "broadcasting is slower or rounds differently")
    require(x.dtype.bits != 16, "not every 16-bit kernel broadcasts")
    return _broadcasting(b, node, reshaped, x)


def _broadcasting(b: Builder, node: Node, old: Value, new: Value) -> Value:
    """The node with an operand that it has to broadcast by itself."""
    operands = with_operand(node, old, new)
    shape = broadcast(*map(known_shape, filter(None, operands)))
    result = known_shape(b.result)
    if shape == result:
        return b.like(node, *operands)
    # Replacing a broadcast by a RESHAPE is a gain, but only moving a RESHAPE is not.
    only_lacks_leading_ones = at_rank(shape, len(result)) == result
    was_reshape = op.Reshape.matches(old.producer)
    require(only_lacks_leading_ones and not was_reshape, "the result would have another shape")
    return b.reshape(b.like(node, *operands), result)
