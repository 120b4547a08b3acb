"""Removes operators that return an operand unchanged, such as x + 0 and max(x, x)."""

import math

import numpy as np

from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.passes.linear.activations import activated
from circle_rewrite.passes.shared.patterns import AnySelect
from circle_rewrite.passes.shared.rounding import addition_error, product_error
from circle_rewrite.passes.shared.values import at_rank, one_scale, real_numbers_of, reshaped
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    SAME_SCALE,
    Builder,
    Const,
    Pass,
    Var,
    Weights,
    known_shape,
    require,
)
from circle_rewrite.rewrite import operators as op

remove_unnecessary_add = Pass("remove_unnecessary_add", "Adding or subtracting zero is removed.")
remove_unnecessary_mul = Pass("remove_unnecessary_mul", "Multiplying by one is removed.")
remove_unnecessary_div = Pass("remove_unnecessary_div", "Dividing by one is removed.")
remove_identities = Pass(
    "remove_identities", "Other operators that return an operand, or undo each other, are removed."
)

_MAX_ERROR = 0.45
"""In steps of the quantization. Anything under a half rounds back to the same integer."""

x, y, c = Var("x"), Var("y"), Weights("c")


@remove_unnecessary_add.rule(
    (op.Add | op.Sub)(x, c, activation=ANY).node("node"), quantized=ANY_SCALE
)
@remove_unnecessary_mul.rule(op.Mul(x, c, activation=ANY).node("node"), quantized=ANY_SCALE)
@remove_unnecessary_div.rule(op.Div(x, c, activation=ANY).node("node"))
@remove_identities.rule((op.Pow | op.FloorDiv | op.LogicalAnd | op.LogicalOr)(x, c).node("node"))
def neutral_operand(b: Builder, node: Node, x: Value, c: Value) -> Value:
    """x + 0, x - 0, x * 1, x / 1 and the like → x. Quantized, if each input rounds to itself."""
    neutral = 0 if node.kind in ("ADD", "SUB", "LOGICAL_OR") else 1
    activation = node.options.get("activation", 0)
    require(node.kind != "FLOOR_DIV" or x.dtype.is_integer, "it rounds down")
    numbers = real_numbers_of(c)
    require(numbers.size, "the constant is empty")
    if x.quantization or c.quantization:
        require(not activation, "it has a fused activation")
        error = _quantized_error(node, x, c, numbers.astype(np.float64))
        require(error < _MAX_ERROR, f"the constant is not close enough to {neutral}")
    else:
        require(numbers.flat[0] == neutral and (numbers == neutral).all(), f"it is not {neutral}")
    return _operand_as_result(b, activated(b, x, activation))


@remove_unnecessary_add.rule((op.Add | op.Sub)(x, op.ZerosLike(y).kept()))
def add_zeros_like(b: Builder, x: Value) -> Value:
    """x + zeros_like(y) → x"""
    return _operand_as_result(b, x)


def _operand_as_result(b: Builder, x: Value) -> Value:
    result = known_shape(b.result)
    require(at_rank(known_shape(x), len(result)) == result, "the other operand enlarges it")
    return reshaped(b, x)


def _quantized_error(node: Node, x: Value, c: Value, numbers: Array) -> float:
    """A bound on how far a quantized kernel's unrounded result is from the stored input."""
    x_scale, c_scale = one_scale(x).scale, one_scale(c).scale
    if node.kind == "MUL":
        return float(2**x.dtype.bits * (np.abs(numbers - 1).max() + 2e-7) + product_error(c_scale))
    return float(np.abs(numbers).max()) / x_scale + addition_error(x.dtype, c_scale / x_scale)


@remove_identities.rule(
    op.Maximum(x, -math.inf)
    | op.Minimum(x, math.inf)
    | (op.Maximum | op.Minimum)(x, x)
    | AnySelect(Var("condition"), x, x)
    | op.LogicalNot(op.LogicalNot(x).kept())
    | op.Abs(op.Abs(y).kept().named("x"))
    | (op.Floor | op.Ceil | op.Round)((op.Floor | op.Ceil | op.Round)(y).kept().named("x"))
)
def returns_operand(b: Builder, x: Value) -> Value:
    """max(x, -inf), max(x, x), select(c, x, x) or not(not(x)) → x;
    abs(abs(x)) or floor(round(x)) → the inner result"""
    return x


@remove_identities.rule(AnySelect(Const("condition"), x, y), quantized=SAME_SCALE)
def constant_select(b: Builder, condition: Array, x: Value, y: Value) -> Value:
    """select(true, x, y) → x and select(false, x, y) → y"""
    require(condition.all() or not condition.any(), "the condition differs between elements")
    return _operand_as_result(b, x if condition.all() else y)


@remove_identities.rule(
    AnySelect(op.LogicalNot(Var("condition")), x, y).node("select"), quantized=ANY_SCALE
)
def negated_select(b: Builder, select: Node, condition: Value, x: Value, y: Value) -> Value:
    """select(not(c), x, y) → select(c, y, x)"""
    return b.like(select, condition, y, x)
