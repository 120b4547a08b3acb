"""Replaces x times a gate that goes from 0 to 1 by GELU or HARD_SWISH."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from circle_rewrite.ir import Value
from circle_rewrite.passes.custom.attributes import require_known_attributes, tensorflow
from circle_rewrite.passes.recognize.polynomials import Gating, gated, is_arithmetic
from circle_rewrite.passes.shared.values import require_float, scalar, sole_user
from circle_rewrite.rewrite import Builder, Operator, Pass, refuse, require
from circle_rewrite.rewrite.operators import Logistic, Relu0To1, Relu6, ReluN1To1, Tanh

fuse_gelu = Pass("fuse_gelu", "GELU, decomposed with erf or tanh, becomes one operator.")
fuse_hardswish = Pass("fuse_hardswish", "x * relu6(x + 3) / 6 becomes HARD_SWISH.")

_FLOAT32_ROUNDING = 2e-6
# GELU's gate moves by at most a quarter of a relative error in its argument, so by 5e-5 here.
# That lets its constants be rounded to float16. The hard gate is less forgiving.
_GELU_ROUNDING = 2e-4


class _Form(NamedTuple):
    """gate(inner(x)) goes from `closed` to `opened` as x grows."""

    gate: Operator
    inner: dict[int, float]
    closed: float
    opened: float


_ERF, _TANH = math.sqrt(0.5), math.sqrt(2 / math.pi)
_GELU = [
    _Form(tensorflow("Erf"), {1: _ERF}, -1, 1),
    _Form(tensorflow("Erf"), {1: -_ERF}, 1, -1),
    _Form(tensorflow("Erfc"), {1: -_ERF}, 0, 2),
    _Form(tensorflow("Erfc"), {1: _ERF}, 2, 0),
    _Form(Tanh, {1: _TANH, 3: 0.044715 * _TANH}, -1, 1),
    _Form(Logistic, {1: 2 * _TANH, 3: 2 * 0.044715 * _TANH}, 0, 1),
]
_HARD_SWISH = [
    _Form(Relu6, {0: 3, 1: 1}, 0, 6),
    _Form(Relu0To1, {0: 1 / 2, 1: 1 / 6}, 0, 1),
    _Form(ReluN1To1, {1: 1 / 3}, -1, 1),
]


@fuse_gelu.rule(gated(form.gate for form in _GELU))
def decomposed_gelu(b: Builder, x: Value, gating: Gating) -> Value:
    """x/2 * (1 + erf(x/√2)) or x/2 * (1 + tanh(√(2/π) * (x + 0.044715 x³))) → gelu(x), however
    the arithmetic is arranged, and also by way of erfc or the logistic function"""
    require_float(x)
    require_known_attributes(b)
    factor = _open_factor(gating, _GELU, _GELU_ROUNDING)
    return _scaled(b, b.Gelu(x, approximate=not gating.gate.is_custom), factor)


@fuse_hardswish.rule(gated(form.gate for form in _HARD_SWISH))
def decomposed_hard_swish(b: Builder, x: Value, gating: Gating) -> Value:
    """x * relu6(x + 3) / 6 or x * clip(x/6 + 1/2, 0, 1) → hard_swish(x), however the arithmetic
    is arranged"""
    require_float(x)
    return _scaled(b, b.HardSwish(x), _open_factor(gating, _HARD_SWISH, _FLOAT32_ROUNDING))


def _open_factor(gating: Gating, forms: Sequence[_Form], tolerance: float) -> float:
    """What x is multiplied by once the gate is open."""
    for gate, inner, closed, opened in forms:
        if gating.gate in gate.ops and _is_close(gating.inner, inner, tolerance):
            is_closed = math.isclose(gating.offset, -gating.gain * closed, rel_tol=1e-7)
            require(is_closed, "the result does not go to 0 for negative inputs")
            return gating.offset + gating.gain * opened
    terms = " + ".join(f"{c:.6g} x^{power}" for power, c in sorted(gating.inner.items()))
    return refuse(f"the argument of {gating.gate} is {terms}, which makes another function")


def _is_close(found: dict[int, float], wanted: dict[int, float], tolerance: float) -> bool:
    return found.keys() == wanted.keys() and all(
        math.isclose(found[power], c, rel_tol=tolerance) for power, c in wanted.items()
    )


def _scaled(b: Builder, activation: Value, factor: float) -> Value:
    if math.isclose(factor, 1, rel_tol=_FLOAT32_ROUNDING):
        return activation
    user = sole_user(b.result)
    if user and is_arithmetic(user) and user.kind in ("MUL", "DIV"):
        factors = user.operands if user.kind == "MUL" else [user.y]
        is_scaled = any(map(scalar, factors))
        require(not is_scaled, "another MUL or DIV follows, which is matched with it")
    require(len(b.match.nodes) > 2, f"with its factor of {factor:g} it would be no shorter")
    return b.Mul(activation, factor)
