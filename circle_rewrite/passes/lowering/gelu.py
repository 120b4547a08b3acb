"""GELU for a target that has only the logistic function."""

import math
from typing import Any

from circle_rewrite.ir import Value
from circle_rewrite.passes.lowering import lowering
from circle_rewrite.rewrite import Builder, Pass, Phase, Var
from circle_rewrite.rewrite.operators import Gelu

approximate_gelu = Pass(
    "approximate_gelu",
    "A GELU that the target lacks becomes x * logistic(polynomial), within 3e-5 of each value.",
    Phase.LOWER,
    default=False,
    tolerance=1e-3,
    grows_file=True,
)

_TANH_GELU = (math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715)
_EXACT_GELU = (1.59501577, 0.0740112932, -0.000703033749)
"""The minimax fit of x * logistic(x * polynomial(x²)) to x * Φ(x)."""
_GELU_SATURATES = 50.0
"""Beyond this x², the logistic is 0 or 1 and the fitted polynomial would turn around."""


@lowering(Gelu(Var("x"), approximate=Var("is_tanh")), into=approximate_gelu)
def gelu_by_logistic(b: Builder, x: Value, is_tanh: bool) -> Value:
    """gelu(x) → x * logistic(x * polynomial(x²))"""
    square = b.Mul(x, x) if is_tanh else b.Minimum(b.Mul(x, x), _GELU_SATURATES)
    *lower, highest = _TANH_GELU if is_tanh else _EXACT_GELU
    polynomial: Any = highest
    for coefficient in reversed(lower):
        polynomial = b.Add(b.Mul(square, polynomial), coefficient)
    return b.Mul(x, b.Logistic(b.Mul(x, polynomial)))
