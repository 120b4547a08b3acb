"""Merges chains of ADD, SUB, MUL, DIV and NEG whose other operands are constants."""

from functools import reduce

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Value
from circle_rewrite.passes.cleanup.coefficients import (
    Affine,
    product_of,
    quotient_of,
    require_no_larger,
)
from circle_rewrite.passes.shared.patterns import negated
from circle_rewrite.passes.shared.rounding import scales_exactly
from circle_rewrite.passes.shared.values import numbers_of, require_float
from circle_rewrite.rewrite import (
    ANY,
    Builder,
    Const,
    Pass,
    Pattern,
    Var,
    Weights,
    known_shape,
    require,
)
from circle_rewrite.rewrite.operators import Add, Div, FloorDiv, Maximum, Minimum, Mul, Neg, Sub
from circle_rewrite.rewrite.rules import Keeps

replace_div_with_mul = Pass("replace_div_with_mul", "x / c becomes x * (1 / c).")
fuse_mul_with_div = Pass(
    "fuse_mul_with_div", "A multiplication and a division with constants become one operator."
)
fuse_constant_arithmetic = Pass(
    "fuse_constant_arithmetic",
    "A chain of constant MULs and ADDs becomes at most one of each. Likewise MAXIMUM and MINIMUM.",
)
fuse_negation = Pass("fuse_negation", "NEG is folded into the ADD, SUB, MUL or DIV next to it.")
fuse_remainder = Pass("fuse_remainder", "x - (x // c) * c becomes FLOOR_MOD.")

_TYPES = (DType.FLOAT32, DType.INT32, DType.INT64)

x, y, c, d = Var("x"), Var("y"), Const("c"), Const("d")


@replace_div_with_mul.rule(Div(x, c, activation=ANY))
def divide_by_constant(b: Builder, x: Value, c: Array) -> Value:
    """x / c → x * (1 / c)"""
    inverse = quotient_of(np.ones((), c.dtype), c)
    if scales_exactly(c):
        b.keeps(Keeps.BITS)
    return b.Mul(x, inverse, activation=b.root.activation)


@fuse_mul_with_div.rule(Div(x * c, d, activation=ANY) | Mul(x / d, c, activation=ANY))
def scale_and_divide(b: Builder, x: Value, c: Array, d: Array) -> Value:
    """(x * c) / d or (x / d) * c → x * (c / d)"""
    return b.Mul(x, quotient_of(c, d), activation=b.root.activation)


@fuse_mul_with_div.rule(Div(c, x * d, activation=ANY))
def divide_by_scaled(b: Builder, x: Value, c: Array, d: Array) -> Value:
    """c / (x * d) → (c / d) / x"""
    return b.Div(quotient_of(c, d), x, activation=b.root.activation)


@fuse_mul_with_div.rule(Mul(c / x, d, activation=ANY))
def scale_quotient(b: Builder, x: Value, c: Array, d: Array) -> Value:
    """(c / x) * d → (c * d) / x"""
    require_float(x)
    return b.Div(product_of(c, d), x, activation=b.root.activation)


def _affine(operand: Pattern, label: str, **options: str) -> Pattern:
    """One operator that scales or shifts the operand by a constant."""
    term = Weights(f"{label}_constant")
    return (
        (Add | Sub | Mul)(operand, term, **options).node(label)
        | Sub(term, operand, **options).node(label)
        | Neg(operand).node(label)
    )


def _affine_of(node: Node, operand: Value) -> Affine:
    minus_one = np.array(-1, operand.dtype.numpy)
    if node.kind == "NEG":
        return Affine(minus_one)
    is_first = node.x is operand
    term = numbers_of(node.y if is_first else node.x)
    if node.kind == "SUB":
        return Affine(None, product_of(term, minus_one)) if is_first else Affine(minus_one, term)
    return Affine(term) if node.kind == "MUL" else Affine(None, term)


_first = _affine(x, "first")


@fuse_constant_arithmetic.rule(_affine(_first | _affine(_first, "middle"), "last", activation=ANY))
def merge_scales_and_shifts(
    b: Builder, x: Value, first: Node, middle: Node | None, last: Node
) -> Value:
    """(x + c) + d → x + (c + d), -x + c → c - x, (x * a + b) * c → x * scale + shift, and so on"""
    require(x.dtype in _TYPES, f"it is {x.dtype}")
    require(not middle or known_shape(first.output) == b.result.shape, "a constant enlarges it")
    nodes = [first, middle, last] if middle else [first, last]
    operands = [x, *(node.output for node in nodes)]
    steps = list(map(_affine_of, nodes, operands))
    scale, shift = reduce(Affine.then, steps)
    if sum(step.roundings for step in steps) <= 1:
        b.keeps(Keeps.NUMBERS)
    if scale is not None and scale.ndim == 0 and scale == 1:
        scale = None
    activation = last.options.get("activation", 0)
    if shift is None:
        is_identity = scale is None and not activation
        return x if is_identity else b.Mul(x, 1 if scale is None else scale, activation=activation)
    if scale is None:
        return b.Add(x, shift, activation=activation)
    if scale.ndim == 0 and scale == -1 and x.dtype is DType.FLOAT32:
        return b.Sub(shift, x, activation=activation)
    require(middle, "it already is one MUL and one ADD")
    return b.Add(b.Mul(x, scale), shift, activation=activation)


@fuse_constant_arithmetic.rule(Maximum(Maximum(x, c), d) | Minimum(Minimum(x, c), d))
def merge_bounds(b: Builder, x: Value, c: Array, d: Array) -> Value:
    """max(max(x, c), d) → max(x, max(c, d)), and likewise for min"""
    b.keeps(Keeps.NUMBERS)
    require_no_larger(c, d)
    require(not (np.isnan(c).any() or np.isnan(d).any()), "kernels disagree on NaN")
    return b.like(b.root, x, (np.maximum if b.root.kind == "MAXIMUM" else np.minimum)(c, d))


@fuse_negation.rule((Add | Sub)(y, negated(x), activation=ANY).node("node"))
def add_negated(b: Builder, node: Node, x: Value, y: Value) -> Value:
    """y + (-x) → y - x and y - (-x) → y + x"""
    require(not y.is_constant, "the other operand is a constant")
    if node.kind == "SUB":
        return b.Add(y, x, activation=node.activation)
    require(x.dtype is DType.FLOAT32, f"not every runtime subtracts {x.dtype}")
    require(known_shape(x) == y.shape, "SUB broadcasts more slowly than ADD")
    return b.Sub(y, x, activation=node.activation)


@fuse_negation.rule(negated(x - y))
def negate_difference(b: Builder, x: Value, y: Value) -> Value:
    """-(x - y) → y - x"""
    return b.Sub(y, x)


@fuse_negation.rule((Mul | Div)(negated(x), negated(y), activation=ANY).node("node"))
def negations_cancel(b: Builder, node: Node, x: Value, y: Value) -> Value:
    """(-x) * (-y) → x * y, and likewise for a quotient"""
    require_float(x)
    return b.like(node, x, y)


@fuse_remainder.rule(x - FloorDiv(x, c).kept() * d)
def remainder(b: Builder, x: Value, c: Array, d: Array) -> Value:
    """x - (x // c) * c → x mod c, for integers"""
    require(x.dtype is DType.INT32, f"it is {x.dtype}")
    require(np.array_equal(c, d) and (c > 0).all(), "the constants differ or are not positive")
    return b.FloorMod(x, b.value("c"))
