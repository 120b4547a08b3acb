"""GELU and Erf for a target that has only the logistic function and TANH."""

import math
from collections.abc import Sequence
from typing import Any

from circle_rewrite.ir import Value
from circle_rewrite.passes.lowering import lowering
from circle_rewrite.passes.shared.values import require_float
from circle_rewrite.rewrite import Builder, Custom, Pass, Var
from circle_rewrite.rewrite.operators import Gelu

approximate_gelu = Pass(
    "approximate_gelu",
    "A GELU or Erf that the target lacks becomes a polynomial in LOGISTIC or TANH, within 3e-5.",
    tolerance=1e-3,
    grows_file=True,
)

_TANH_GELU = (math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715)
_EXACT_GELU = (1.59501577, 0.0740112932, -0.000703033749)
"""The minimax fit of x * logistic(x * polynomial(x²)) to x * Φ(x)."""
_ERF = (1.12836004, 0.102924315, -0.00048705278, -0.000418887353, 3.26818072e-05)
"""A fit of tanh(x * polynomial(x²)) to erf(x), within 4e-6."""
_GELU_SATURATES = 50.0
"""Beyond this x², the logistic is 0 or 1 and the fitted polynomial would turn around."""


@lowering(Gelu(Var("x"), approximate=Var("is_tanh")), into=approximate_gelu)
def gelu_by_logistic(b: Builder, x: Value, is_tanh: bool) -> Value:
    """gelu(x) → x * logistic(x * polynomial(x²))"""
    square = b.Mul(x, x) if is_tanh else b.Minimum(b.Mul(x, x), _GELU_SATURATES)
    polynomial = _polynomial(b, square, _TANH_GELU if is_tanh else _EXACT_GELU)
    return b.Mul(x, b.Logistic(b.Mul(x, polynomial)))


@lowering(Custom("Erf", "FlexErf")(Var("x")), into=approximate_gelu)
def erf_by_tanh(b: Builder, x: Value) -> Value:
    """erf(x) → tanh(x * polynomial(x²))"""
    require_float(x)
    return b.Tanh(b.Mul(x, _polynomial(b, b.Mul(x, x), _ERF)))


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    *lower, highest = coefficients
    total: Any = highest
    for coefficient in reversed(lower):
        total = b.Add(b.Mul(x, total), coefficient)
    return total
