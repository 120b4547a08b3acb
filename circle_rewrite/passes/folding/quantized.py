"""Folds quantized arithmetic on constants, where every kernel gives the same integers."""

import math

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Value
from circle_rewrite.passes.folding.constants import require_no_growth
from circle_rewrite.passes.shared.rounding import addition_error, product_error
from circle_rewrite.passes.shared.values import one_scale, real_numbers_of
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Weights, require
from circle_rewrite.rewrite.operators import Add, Mul, Quantize, Sub

fold_quantized_constants = Pass(
    "fold_quantized_constants",
    "QUANTIZE, and quantized ADD, SUB and MUL, of constants are computed where that is exact.",
)

_FLOAT_ERROR = 4e-7
"""Relative. Kernels divide by a scale, or multiply by its inverse, in float32."""


@fold_quantized_constants.rule(
    Quantize(Weights("x")).node("node")
    | (Add | Sub | Mul)(Weights("x"), Weights("y")).node("node"),
    quantized=ANY_SCALE,
)
def round_constants(b: Builder, node: Node) -> Value:
    """quantize(c), c + d, c - d or c * d → its result, if no element is close to a tie"""
    result = b.result
    quantization = one_scale(result)
    scale = quantization.scale
    require_no_growth(node, result.dtype)
    operands = list(map(_finite_numbers, node.operands))
    steps = (node.op.evaluate(node, *operands) if node.op.evaluate else operands[0]) / scale
    magnitude = np.abs(steps) if node.kind == "MUL" else sum(map(np.abs, operands)) / scale
    margin = _kernel_error(node, scale) + magnitude * _FLOAT_ERROR
    require((np.abs(steps % 1 - 0.5) > margin).all(), "kernels may round an element differently")
    require((np.abs(steps) < 1 << 15).all(), "an element is far out of range")
    stored = np.clip(np.rint(steps) + quantization.zero_point, *result.dtype.limits)
    return b.constant(stored, result.dtype, quantization)


def _finite_numbers(value: Value) -> Array:
    numbers = real_numbers_of(value)
    is_finite = numbers.dtype == np.float32 and np.isfinite(numbers).all()
    require(is_finite, f"{value.name!r} does not hold finite real numbers")
    return numbers.astype(np.float64)


def _kernel_error(node: Node, scale: float) -> float:
    if node.x.dtype is DType.FLOAT32:
        return 0
    scales = [one_scale(value).scale for value in node.operands]
    if node.kind in ("ADD", "SUB"):
        return addition_error(node.x.dtype, max(scales) / scale)
    return product_error(math.prod(scales) / scale)
