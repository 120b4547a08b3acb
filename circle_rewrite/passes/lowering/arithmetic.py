"""Arithmetic that a target lacks, in terms of simpler arithmetic.

Where several rules fit, the first whose operators the target has is taken.
"""

import functools
import math

import numpy as np

from circle_rewrite.ir import Activation, Array, DType, Node, Value
from circle_rewrite.ops.functions import ACTIVATION_BOUNDS, CLAMPS
from circle_rewrite.passes.lowering import lowering, require_supported
from circle_rewrite.passes.shared.patterns import AnyClamp, AnySelect
from circle_rewrite.passes.shared.values import reshaped
from circle_rewrite.rewrite import ANY, ANY_SCALE, Builder, Const, Var, known_shape, require
from circle_rewrite.rewrite import operators as op
from circle_rewrite.rewrite.rules import Keeps

_LARGEST_MULTIPLIED_POWER = 64
_LARGEST_LOG = 87
"""Of a float32 whose inverse is a normal number too."""
_MOST_POWERS = 512

x, y, condition = Var("x"), Var("y"), Var("condition")


def between(b: Builder, x: Value, low: float, high: float) -> Value:
    raised = b.Maximum(x, low)
    return raised if high == math.inf else b.Minimum(raised, high)


@lowering(AnyClamp(x).node("relu"))
def clamp_by_extremes(b: Builder, relu: Node, x: Value) -> Value:
    """relu6(x) → min(max(x, 0), 6), and likewise for the other bounds"""
    return between(b, x, *CLAMPS[relu.kind])


@lowering(op.Add(x, y, activation=ANY).node("add"))
def unfuse_activation(b: Builder, add: Node, x: Value, y: Value) -> Value:
    """add(x, y, activation) → activation(x + y)"""
    require(Activation.NONE < add.activation <= Activation.RELU6, "it has no fused activation")
    total = b.Add(x, y)
    require_supported(b, "the target lacks it without the activation too")
    return between(b, total, *ACTIVATION_BOUNDS[add.activation])


@lowering(op.PRelu(x, Var("alpha")) | op.LeakyRelu(x, alpha=Var("alpha")))
def leak_by_extremes(b: Builder, x: Value, alpha: Value | float) -> Value:
    """prelu(x, alpha) → max(x, 0) + min(x, 0) * alpha"""
    return b.Add(b.Maximum(x, 0), b.Mul(b.Minimum(x, 0), alpha))


@lowering(op.HardSwish(x))
def hard_swish_by_product(b: Builder, x: Value) -> Value:
    """hard_swish(x) → x * relu6(x + 3) / 6"""
    return b.Mul(b.Mul(x, b.Add(x, 3, activation=Activation.RELU6)), 1 / 6)


@lowering(op.AddN(...).node("node"))
def add_in_pairs(b: Builder, node: Node) -> Value:
    """add_n(x, y, z) → (x + y) + z"""
    return functools.reduce(b.Add, node.operands)


@lowering(-x)
def negate_by_product(b: Builder, x: Value) -> Value:
    """-x → x * -1"""
    return b.Mul(x, -1)


@lowering(op.Abs(x))
def abs_by_maximum(b: Builder, x: Value) -> Value:
    """|x| → max(x, x * -1)"""
    return b.Maximum(x, b.Mul(x, -1))


@lowering(op.Square(x) | op.SquaredDifference(x, y))
def square_by_product(b: Builder, x: Value, y: Value | None) -> Value:
    """x² → x * x, and (x - y)² likewise"""
    base = b.Sub(x, y) if y else x
    return b.Mul(base, base)


@lowering(op.Sign(x))
def sign_by_comparison(b: Builder, x: Value) -> Value:
    """sign(x) → (x > 0) - (x < 0)"""
    return b.Sub(b.Cast(b.Greater(x, 0), dtype=x.dtype), b.Cast(b.Less(x, 0), dtype=x.dtype))


@lowering(op.Pow(x, Const("exponent")))
def power_by_products(b: Builder, x: Value, exponent: Array) -> Value:
    """x ^ n → products of x for a whole n, and exp(n * log(x)) otherwise"""
    require(exponent.size and (exponent == exponent.flat[0]).all(), "the exponents differ")
    n = float(exponent.flat[0])
    require(math.isfinite(n) and n and (n > 0 or x.dtype.is_float), f"the exponent is {n:g}")
    if not n.is_integer():
        return b.Sqrt(x) if n == 0.5 else b.Exp(b.Mul(b.Log(x), n))
    require(abs(n) <= _LARGEST_MULTIPLIED_POWER, f"the exponent is {n:g}")
    power = x
    for bit in f"{abs(int(n)):b}"[1:]:
        power = b.Mul(power, power)
        power = b.Mul(power, x) if bit == "1" else power
    return power if n > 0 else b.Div(1, power)


@lowering(op.Pow(Const("base"), y))
def power_by_table(b: Builder, base: Array, y: Value) -> Value:
    """c ^ y → table[n] * exp((y - n) * log(c)) with n = floor(y), which is exact for a whole y"""
    require(b.session.amplifiers().reason([b.result], []), "its last bits do not show")
    c = base.item() if base.size == 1 else 0
    require(y.dtype.is_float and 0 < c != 1, "the base is not one positive float")
    b.keeps(Keeps.NUMBERS)
    reach = min(int(_LARGEST_LOG / abs(math.log(c))), _MOST_POWERS // 2)
    table = b.constant(np.float64(c) ** np.arange(-reach, reach + 1))
    n = b.Floor(b.Maximum(b.Minimum(y, reach), -reach))
    whole = b.Gather(table, b.Cast(b.Add(n, reach), dtype=DType.INT32))
    return reshaped(b, b.Mul(whole, b.Exp(b.Mul(b.Sub(y, n), math.log(c)))))


@lowering(op.Pow(Const("base"), y))
def power_by_exp(b: Builder, base: Array, y: Value) -> Value:
    """c ^ y → exp(y * log(c)), for c > 0"""
    require(y.dtype.is_float and (base > 0).all(), "the base is not a positive float")
    return b.Exp(b.Mul(y, np.log(base)))


@lowering((op.FloorDiv | op.FloorMod)(x, y).node("node"))
def floor_by_truncation(b: Builder, node: Node, x: Value, y: Value) -> Value:
    """x // y → x / y, less 1 where the remainder and y differ in sign. x % y likewise"""
    require(x.dtype is DType.INT32, f"it is {x.dtype}")
    quotient = b.Div(x, y)
    remainder = b.Sub(x, b.Mul(quotient, y))
    sign = b.Maximum(b.Minimum(y, 1), -1)
    overshot = b.Cast(b.Less(b.Mul(remainder, sign), 0), dtype=DType.INT32)
    if node.kind == "FLOOR_DIV":
        return b.Sub(quotient, overshot)
    return b.Add(remainder, b.Mul(overshot, y))


@lowering(AnySelect(condition, x, y).node("node"), quantized=ANY_SCALE)
def select_by_broadcasting(b: Builder, node: Node, condition: Value, x: Value, y: Value) -> Value:
    """SELECT → SELECT_V2, or c * x + (1 - c) * y on int32, or logic on booleans"""
    rank = len(known_shape(x))
    if node.kind == "SELECT" and condition.rank == 1 and rank > 1:  # It chooses whole rows.
        condition = b.reshape(condition, (*known_shape(condition), *[1] * (rank - 1)))
    if x.dtype is DType.BOOL:
        return b.LogicalOr(b.LogicalAnd(condition, x), b.LogicalAnd(b.LogicalNot(condition), y))
    if x.dtype is DType.INT32 and not (x.quantization or y.quantization):
        chosen = b.Cast(condition, dtype=DType.INT32)
        return b.Add(b.Mul(chosen, x), b.Mul(b.Sub(1, chosen), y))
    require(node.kind == "SELECT", f"it selects {x.dtype}")
    return b.SelectV2(condition, x, y, quantization=node.output.quantization)


@lowering(op.OneHot(Var("indices"), Const("depth"), x, y, axis=Var("axis")))
def one_hot_by_comparison(
    b: Builder, indices: Value, depth: Array, x: Value, y: Value, axis: int
) -> Value:
    """one_hot(i, n, on, off) → select(i == [0, 1, ... n - 1], on, off)"""
    shape, count = known_shape(indices), int(depth.flat[0])
    axis %= len(shape) + 1
    classes = np.arange(count).reshape(count, *[1] * (len(shape) - axis))
    is_hot = b.Equal(b.reshape(indices, (*shape[:axis], 1, *shape[axis:])), classes)
    if x.array is not None and x.array == 1 and y.array is not None and y.array == 0:
        return b.Cast(is_hot, dtype=x.dtype)
    return b.SelectV2(is_hot, x, y)
