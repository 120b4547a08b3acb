"""Arithmetic, casts and choices that give back an operand."""

import math

import numpy as np

from circle_rewrite.ir import Activation, Array, DType, Node, Value
from circle_rewrite.ops import builtin_op, real_constant
from circle_rewrite.passes.cleanup.common import reshaped
from circle_rewrite.passes.cleanup.rounding import addition_error, product_error, scale_of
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
    refuse,
    require,
)
from circle_rewrite.rewrite.operators import (
    Abs,
    Add,
    Cast,
    Ceil,
    Div,
    Floor,
    FloorDiv,
    LogicalAnd,
    LogicalNot,
    LogicalOr,
    Maximum,
    Minimum,
    Mul,
    Pow,
    Round,
    Select,
    SelectV2,
    Sub,
    ZerosLike,
)

remove_unnecessary_add = Pass("remove_unnecessary_add", "Adding or subtracting zero goes.")
remove_unnecessary_mul = Pass("remove_unnecessary_mul", "Multiplying by one goes.")
remove_unnecessary_div = Pass("remove_unnecessary_div", "Dividing by one goes.")
remove_unnecessary_cast = Pass(
    "remove_unnecessary_cast", "A CAST to the same type, or through a wider one, goes."
)
remove_identities = Pass(
    "remove_identities", "Other operators that give back an operand, or undo each other, go."
)

_MOST_DRIFT = 0.45
"""In steps of the quantization. Anything under a half rounds back to the same integer."""

x, y, c = Var("x"), Var("y"), Weights("c")


@remove_unnecessary_add.rule((Add | Sub)(x, c, activation=ANY).node("node"), quantized=ANY_SCALE)
@remove_unnecessary_mul.rule(Mul(x, c, activation=ANY).node("node"), quantized=ANY_SCALE)
@remove_unnecessary_div.rule(Div(x, c, activation=ANY).node("node"))
@remove_identities.rule((Pow | FloorDiv | LogicalAnd | LogicalOr)(x, c).node("node"))
def neutral_operand(b: Builder, node: Node, x: Value, c: Value) -> Value:
    """x + 0, x - 0, x * 1, x / 1 and the like → x. Quantized, if each input rounds to itself."""
    neutral = 0 if node.kind in ("ADD", "SUB", "LOGICAL_OR") else 1
    activation = node.options.get("activation", 0)
    require(node.kind != "FLOOR_DIV" or x.dtype.is_integer, "it rounds down")
    _require_no_more_elements(b, x)
    if x.quantization or c.quantization:
        require(not activation, "it has a fused activation")
        require(_drift(node, x, c) < _MOST_DRIFT, f"the constant is not close enough to {neutral}")
    else:
        numbers = _real_numbers(c)
        require(numbers.flat[0] == neutral and (numbers == neutral).all(), f"it is not {neutral}")
    if activation:
        require(activation <= Activation.RELU6, "its fused activation is not a clamp")
        x = b.emit(builtin_op(Activation(activation).name), x)
    return reshaped(b, x)


@remove_unnecessary_add.rule((Add | Sub)(x, ZerosLike(y).kept()))
def add_zeros_like(b: Builder, x: Value) -> Value:
    """x + zeros_like(y) → x"""
    _require_no_more_elements(b, x)
    return reshaped(b, x)


def _require_no_more_elements(b: Builder, x: Value) -> None:
    shape, result = known_shape(x), known_shape(b.result)
    require((1,) * (len(result) - len(shape)) + shape == result, "the other operand enlarges it")


def _real_numbers(c: Value) -> Array:
    numbers = real_constant(c)
    if numbers is None or not numbers.size or numbers.dtype.kind not in "bfiu":
        refuse(f"the constant {c.name!r} cannot be read")
    return numbers


def _drift(node: Node, x: Value, c: Value) -> float:
    """A bound on how far a quantized kernel's unrounded result is from the stored input."""
    require(x.dtype in (DType.INT8, DType.UINT8, DType.INT16), f"it is quantized {x.dtype}")
    x_scale, c_scale, numbers = scale_of(x), scale_of(c), _real_numbers(c).astype(np.float64)
    if node.kind == "MUL":
        return float(2**x.dtype.bits * (np.abs(numbers - 1).max() + 2e-7) + product_error(c_scale))
    return float(np.abs(numbers).max()) / x_scale + addition_error(x.dtype, c_scale / x_scale)


@remove_identities.rule(Maximum(x, -math.inf) | Minimum(x, math.inf))
def unbounded_clamp(b: Builder, x: Value) -> Value:
    """max(x, -inf) or min(x, inf) → x"""
    return x


@remove_identities.rule(
    (Maximum | Minimum)(x, x)
    | (Select | SelectV2)(Var("condition"), x, x)
    | LogicalNot(LogicalNot(x).kept())
    | Abs(Abs(y).kept().named("x"))
    | (Floor | Ceil | Round)((Floor | Ceil | Round)(y).kept().named("x"))
)
def repeated_operation(b: Builder, x: Value) -> Value:
    """max(x, x), select(c, x, x) or not(not(x)) → x; abs(abs(x)) or floor(round(x)) → the inner"""
    return x


@remove_unnecessary_cast.rule(Cast(x), quantized=SAME_SCALE)
def cast_to_same_type(b: Builder, x: Value) -> Value:
    """cast(x) → x, if x has that type"""
    require(x.dtype is b.result.dtype, "it changes the type")
    return x


@remove_unnecessary_cast.rule(Cast(Cast(x).kept().named("wide")))
def cast_through_wider_type(b: Builder, x: Value, wide: Value) -> Value:
    """cast(cast(x)) → cast(x), or x, if the first cast loses nothing"""
    result = b.result.dtype
    require(_holds(wide.dtype, x.dtype), f"{wide.dtype} does not hold every {x.dtype}")
    if result is x.dtype:
        return x
    # Out of range, a float saturates or is undefined where an integer wraps around.
    require(wide.dtype.is_float == x.dtype.is_float or _holds(result, x.dtype), "it may overflow")
    require(result in (DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL), f"it is {result}")
    return b.Cast(x, dtype=result)


def _holds(wide: DType, narrow: DType) -> bool:
    if not all(t.has_numpy and t.bits >= 8 and t.numpy.kind in "biuf" for t in (wide, narrow)):
        return False
    # NumPy calls int64 to float64 safe, although it rounds.
    rounds = wide.is_float and narrow.is_integer and narrow.bits >= wide.bits
    return bool(np.can_cast(narrow.numpy, wide.numpy)) and not rounds


@remove_identities.rule((Select | SelectV2)(Const("condition"), x, y), quantized=SAME_SCALE)
def constant_choice(b: Builder, condition: Array, x: Value, y: Value) -> Value:
    """select(true, x, y) → x and select(false, x, y) → y"""
    require(condition.all() or not condition.any(), "the condition differs between elements")
    chosen = x if condition.all() else y
    _require_no_more_elements(b, chosen)
    return reshaped(b, chosen)


@remove_identities.rule(
    (Select | SelectV2)(LogicalNot(Var("condition")), x, y).node("select"), quantized=ANY_SCALE
)
def negated_choice(b: Builder, select: Node, condition: Value, x: Value, y: Value) -> Value:
    """select(not(c), x, y) → select(c, y, x)"""
    return b.like(select, condition, y, x)
