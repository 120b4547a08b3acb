"""Chains of arithmetic with constants, and negations."""

import math
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Value
from circle_rewrite.ops import constant
from circle_rewrite.passes.cleanup.rounding import require_no_step_follows
from circle_rewrite.rewrite import (
    ANY,
    Builder,
    Const,
    Pass,
    Pattern,
    Var,
    Weights,
    known_shape,
    refuse,
    require,
)
from circle_rewrite.rewrite.operators import Add, Div, FloorDiv, Maximum, Minimum, Mul, Neg, Sub

replace_div_with_mul = Pass("replace_div_with_mul", "x / c becomes x * (1 / c).")
fuse_mul_with_div = Pass(
    "fuse_mul_with_div", "A multiplication and a division with constants become one operator."
)
fuse_constant_arithmetic = Pass(
    "fuse_constant_arithmetic", "Scales, shifts or bounds in a row become one of each at most."
)
fuse_negation = Pass("fuse_negation", "A negation goes into the sum or product next to it.")
fuse_remainder = Pass("fuse_remainder", "x - (x // c) * c becomes FLOOR_MOD.")

_TYPES = (DType.FLOAT32, DType.INT32, DType.INT64)
_MOST_CANCELLATION = 256
"""Up to this ratio between two terms and their sum, float32 keeps the sum to 3e-5."""

x, y, c, d = Var("x"), Var("y"), Const("c"), Const("d")


@replace_div_with_mul.rule(Div(x, c, activation=ANY).node("div"))
def divide_by_constant(b: Builder, div: Node, x: Value, c: Array) -> Value:
    """x / c → x * (1 / c)"""
    require(x.dtype is DType.FLOAT32, f"it is {x.dtype}")
    return b.Mul(x, _quotient(b, np.ones((), c.dtype), c), activation=div.activation)


@fuse_mul_with_div.rule(Div(x * c, d, activation=ANY) | Mul(x / d, c, activation=ANY))
def scale_and_divide(b: Builder, x: Value, c: Array, d: Array) -> Value:
    """(x * c) / d or (x / d) * c → x * (c / d)"""
    require_no_step_follows(b.result)
    return b.Mul(x, _quotient(b, c, d), activation=b.root.activation)


@fuse_mul_with_div.rule(Div(c, x * d, activation=ANY))
def divide_by_scaled(b: Builder, x: Value, c: Array, d: Array) -> Value:
    """c / (x * d) → (c / d) / x"""
    require_no_step_follows(b.result)
    return b.Div(_quotient(b, c, d), x, activation=b.root.activation)


@fuse_mul_with_div.rule(Mul(c / x, d, activation=ANY))
def scale_quotient(b: Builder, x: Value, c: Array, d: Array) -> Value:
    """(c / x) * d → (c * d) / x"""
    require(x.dtype is DType.FLOAT32, f"it is {x.dtype}")
    require_no_step_follows(b.result)
    return b.Div(_product(c, d), x, activation=b.root.activation)


def _quotient(b: Builder, c: Array, d: Array) -> Array:
    require(c.dtype == np.float32, f"it is {c.dtype}")
    _require_no_larger(c, d)
    if not _scales_exactly(d):
        require_no_step_follows(b.result)
    with np.errstate(all="ignore"):
        return _in_range(c / d, c == 0)


def _product(c: Array, d: Array) -> Array:
    _require_no_larger(c, d)
    with np.errstate(all="ignore"):
        return _in_range(c * d, (c == 0) | (d == 0))


def _sum(c: Array, d: Array) -> Array:
    """c + d, where c is added first."""
    _require_no_larger(c, d)
    with np.errstate(all="ignore"):
        total = np.asarray(c + d)
    if total.dtype.kind == "f":
        require(np.isfinite(total).all(), "a constant is not finite")
        # Models round with (x + big) - big, and keep log(1 - x) finite with (1 - x) + tiny.
        cancels = np.abs(c) > _MOST_CANCELLATION * np.maximum(np.abs(total), 1)
        require(not cancels.any(), "the constants cancel, so the rounding between them shows")
        # Among many constants some are small by chance. Those only must not vanish.
        error = np.abs(total.astype(np.float64) - c - d)
        is_kept = error.max() <= 1e-5 * np.abs(d).max() and (error <= np.abs(d) / 16).all()
        require(is_kept, "the second constant would be lost in the first")
    return total


def _require_no_larger(c: Array, d: Array) -> None:
    require(c.size and d.size and c.dtype == d.dtype, "a constant is empty or of another type")
    try:
        size = math.prod(np.broadcast_shapes(c.shape, d.shape))
    except ValueError:
        refuse("the constants do not broadcast")
    require(size <= max(c.size, d.size), "the constants vary along different axes")


def _in_range(numbers: Array, may_be_zero: Array) -> Array:
    if numbers.dtype.kind == "f":
        is_normal = np.isfinite(numbers) & (np.abs(numbers) >= np.finfo(numbers.dtype).tiny)
        fits = is_normal | (may_be_zero & (numbers == 0))
        require(fits.all(), "the new constant would be out of float32's range")
    return np.asarray(numbers)


def _scales_exactly(factor: Array | None) -> bool:
    return factor is None or bool((np.abs(np.frexp(factor)[0]) == 0.5).all())


class _Affine(NamedTuple):
    """x * scale + shift, where None is a term that is not there."""

    scale: Array | None = None
    shift: Array | None = None

    def then(self, outer: "_Affine") -> "_Affine":
        scale, shift = self
        if outer.scale is not None:
            if shift is not None and shift.dtype.kind == "f" and not _scales_exactly(outer.scale):
                # (pressure - 101325) * c is precise, and pressure * c - 101325 * c is not.
                offset = max(np.abs(each).max() for each in (_product(shift, outer.scale), shift))
                require(
                    offset <= _MOST_CANCELLATION,
                    "a large offset would be taken off after rounding, not before",
                )
            scale = outer.scale if scale is None else _product(scale, outer.scale)
            shift = None if shift is None else _product(shift, outer.scale)
        if outer.shift is not None:
            shift = outer.shift if shift is None else _sum(shift, outer.shift)
        return _Affine(scale, shift)


def _step(operand: Pattern, label: str, **options: str) -> Pattern:
    """One operator that scales or shifts the operand by a constant."""
    term = Weights(f"{label}_constant")
    return (
        (Add | Sub | Mul)(operand, term, **options).node(label)
        | Sub(term, operand, **options).node(label)
        | Neg(operand).node(label)
    )


def _affine(node: Node, operand: Value) -> _Affine:
    minus_one = np.array(-1, operand.dtype.numpy)
    if node.kind == "NEG":
        return _Affine(minus_one)
    is_first = node.x is operand
    if (term := constant(node.y if is_first else node.x)) is None:
        refuse("a constant cannot be read")
    if node.kind == "SUB":
        return _Affine(None, _product(term, minus_one)) if is_first else _Affine(minus_one, term)
    return _Affine(term) if node.kind == "MUL" else _Affine(None, term)


@fuse_constant_arithmetic.rule(_step(_step(x, "first"), "last", activation=ANY))
def merge_two_steps(b: Builder, x: Value, first: Node, last: Node) -> Value:
    """(x + c) + d → x + (c + d), (x * c) * d → x * (c * d), -x + c → c - x, and the like"""
    return _merged(b, x, [first, last])


@fuse_constant_arithmetic.rule(_step(_step(_step(x, "first"), "middle"), "last", activation=ANY))
def merge_three_steps(b: Builder, x: Value, first: Node, middle: Node, last: Node) -> Value:
    """(x * a + b) * c or (x + a) * b + c → x * scale + shift"""
    require(known_shape(first.output) == b.result.shape, "a constant enlarges it")
    return _merged(b, x, [first, middle, last])


def _merged(b: Builder, x: Value, nodes: list[Node]) -> Value:
    require(x.dtype in _TYPES, f"it is {x.dtype}")
    operands = [x, *(node.output for node in nodes)]
    steps = list(map(_affine, nodes, operands))
    whole = _Affine()
    for step in steps:
        whole = whole.then(step)
    if x.dtype is DType.FLOAT32 and not _is_exact(steps):
        require_no_step_follows(b.result)
    scale, shift = whole
    if scale is not None and scale.ndim == 0 and scale == 1:
        scale = None
    activation = nodes[-1].options.get("activation", 0)
    if shift is None:
        is_identity = scale is None and not activation
        return x if is_identity else b.Mul(x, 1 if scale is None else scale, activation=activation)
    if scale is None:
        return b.Add(x, shift, activation=activation)
    if scale.ndim == 0 and scale == -1 and x.dtype is DType.FLOAT32:
        return b.Sub(shift, x, activation=activation)
    require(len(nodes) > 2, "it already is one scale and one shift")
    return b.Add(b.Mul(x, scale), shift, activation=activation)


def _is_exact(steps: list[_Affine]) -> bool:
    """Whether one operation at most rounds, so that the merged form rounds alike."""
    inexact = sum((not _scales_exactly(scale)) + (shift is not None) for scale, shift in steps)
    return inexact <= 1


@fuse_constant_arithmetic.rule(Maximum(Maximum(x, c), d) | Minimum(Minimum(x, c), d))
def merge_bounds(b: Builder, x: Value, c: Array, d: Array) -> Value:
    """max(max(x, c), d) → max(x, max(c, d)), and likewise for min"""
    _require_no_larger(c, d)
    require(not (np.isnan(c).any() or np.isnan(d).any()), "kernels disagree on NaN")
    return b.like(b.root, x, (np.maximum if b.root.kind == "MAXIMUM" else np.minimum)(c, d))


def _minus(operand: Pattern) -> Pattern:
    return Neg(operand) | operand * -1 | 0 - operand


@fuse_negation.rule((Add | Sub)(y, _minus(x), activation=ANY).node("node"))
def add_negated(b: Builder, node: Node, x: Value, y: Value) -> Value:
    """y + (-x) → y - x and y - (-x) → y + x"""
    require(not y.is_constant, "the other operand is a constant")
    if node.kind == "SUB":
        return b.Add(y, x, activation=node.activation)
    require(x.dtype is DType.FLOAT32, f"not every runtime subtracts {x.dtype}")
    require(known_shape(x) == y.shape, "SUB broadcasts more slowly than ADD")
    return b.Sub(y, x, activation=node.activation)


@fuse_negation.rule(_minus(x - y))
def negate_difference(b: Builder, x: Value, y: Value) -> Value:
    """-(x - y) → y - x"""
    return b.Sub(y, x)


@fuse_negation.rule((Mul | Div)(_minus(x), _minus(y), activation=ANY).node("node"))
def negations_cancel(b: Builder, node: Node, x: Value, y: Value) -> Value:
    """(-x) * (-y) → x * y, and likewise for a quotient"""
    require(x.dtype is DType.FLOAT32, f"it is {x.dtype}")
    return b.like(node, x, y)


@fuse_remainder.rule(x - FloorDiv(x, c).kept() * d)
def remainder(b: Builder, x: Value, c: Array, d: Array) -> Value:
    """x - (x // c) * c → x mod c, for integers"""
    require(x.dtype is DType.INT32, f"it is {x.dtype}")
    require(np.array_equal(c, d) and (c > 0).all(), "the constants differ or are not positive")
    return b.FloorMod(x, b.value("c"))
