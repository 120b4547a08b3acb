"""One element of each elementwise operator, as a C expression.

The quantized ones restate `ops/int8_kernels.py`, for 16 bits too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from circle_rewrite.codegen.c.syntax import c_type, literal, sum_of
from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.kernels.portable.curves import curve_steps, logistic_curve
from circle_rewrite.codegen.lowering.context import Refusal, require
from circle_rewrite.codegen.lowering.scales import limits, requantization, scale, type_limits, zero
from circle_rewrite.ir import DType, Node, Value
from circle_rewrite.ops.functions import CLAMPS

_QUANTIZED = (DType.INT8, DType.UINT8, DType.INT16)
_COMPARISONS = {
    "EQUAL": "==", "NOT_EQUAL": "!=", "LESS": "<", "LESS_EQUAL": "<=", "GREATER": ">",
    "GREATER_EQUAL": ">=",
}  # fmt: skip
_ANY_TYPE = {
    "MAXIMUM": "{0} > {1} ? {0} : {1}",
    "MINIMUM": "{0} < {1} ? {0} : {1}",
    "SELECT_V2": "{0} ? {1} : {2}",
    "LOGICAL_AND": "{0} && {1}",
    "LOGICAL_OR": "{0} || {1}",
    "LOGICAL_NOT": "!{0}",
}
_FLOAT = {
    "ADD": "{0} + {1}",
    "SUB": "{0} - {1}",
    "MUL": "{0} * {1}",
    "DIV": "{0} / {1}",
    "FLOOR_DIV": "floor((double){0} / (double){1})",
    "FLOOR_MOD": "floor_mod({0}, {1})",
    "SQUARED_DIFFERENCE": "({0} - {1}) * ({0} - {1})",
    "PRELU": "{0} >= 0 ? {0} : {0} * {1}",
    "LEAKY_RELU": "{0} > 0 ? {0} : {0} * {alpha}",
    "NEG": "-{0}",
    "SQUARE": "{0} * {0}",
    "RSQRT": "1 / sqrtf({0})",
    "ROUND": "round_to_even({0})",
    "LOGISTIC": "logistic({0})",
    "ELU": "{0} < 0 ? expm1f({0}) : {0}",
    "HARD_SWISH": "{0} * clamp_float({0} + 3, 0, 6) / 6",
    "ABS": "fabsf({0})",
    "POW": "powf({0}, {1})",
    **{
        kind: kind.lower() + "f({0})"
        for kind in ("CEIL", "COS", "EXP", "FLOOR", "LOG", "SIN", "SQRT", "TANH")
    },
    **{
        kind: "clamp_float({0}, " + f"{literal(float(a))}, {literal(float(b))})"
        for kind, (a, b) in CLAMPS.items()
    },
}
_WRAPPING = {
    **{kind: _FLOAT[kind] for kind in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE")},
    "NEG": "0 - {0}",
}
"""Integers are computed without a sign, so that they wrap around."""


def expression(node: Node, operands: Sequence[str], call: Call) -> str:
    """Each operand is the name of a variable."""
    text = _uncast(node, operands, call)
    return call.c(f"({c_type(node.output.dtype)})({text})")


def _uncast(node: Node, operands: Sequence[str], call: Call) -> str:
    kind, source, result = node.kind, node.operands[-1], node.output
    if kind in (*_COMPARISONS, "MAXIMUM", "MINIMUM") and operands[0] == operands[1]:
        operands = [operands[0], f"(+{operands[0]})"]  # Compilers warn of x == x.
    if kind in _ANY_TYPE:
        return _ANY_TYPE[kind].format(*operands)
    if kind == "ZEROS_LIKE":
        return f"(void){operands[0]}, 0"
    if kind in _COMPARISONS:
        if source.dtype is DType.INT8 and source.quantization:
            steps = _steps(node, operands)
            operands = [
                _times(f"{x} * 256", scale(v)) for x, v in zip(steps, node.operands, strict=True)
            ]
        return f" {_COMPARISONS[kind]} ".join(operands)
    if kind in ("CAST", "QUANTIZE", "DEQUANTIZE"):
        return _converted(node, operands[0])
    if source.dtype.is_float and result.dtype.is_float and (kind in _FLOAT or kind == "ADD_N"):
        alpha = literal(node.options.get("alpha", 0))
        text = (
            _FLOAT[kind].format(*operands, alpha=alpha) if kind in _FLOAT else " + ".join(operands)
        )
        return _activated(node, text, "clamp_float")
    if result.dtype in _QUANTIZED and result.quantization and kind in _ON_STEPS:
        return _stored(node, _ON_STEPS[kind](node, call, *_steps(node, operands)))
    if result.dtype.is_integer and kind in _WRAPPING and not result.quantization:
        text = _WRAPPING[kind].format(
            *(f"(uint{max(result.dtype.bits, 32)}_t){x}" for x in operands)
        )
        return _activated(node, f"({c_type(result.dtype)})({text})", "clamp")
    if result.dtype is DType.INT32 and kind == "DIV":
        return _activated(node, f"divide({', '.join(operands)})", "clamp")
    raise Refusal(f"there is no kernel for {source.dtype}")


def _activated(node: Node, text: str, clamp: str) -> str:
    low, high = limits(node.output, node.options.get("activation"))
    if (low, high) == type_limits(node.output.dtype):
        return text
    require(node.output.dtype.bits <= 32, "it has a fused activation on 64 bits")
    return f"{clamp}({text}, {literal(low)}, {literal(high)})"


def _converted(node: Node, x: str) -> str:
    source, result = node.x, node.output
    low, high = type_limits(result.dtype)
    if node.kind == "CAST":
        if result.dtype is DType.BOOL:
            return f"{x} != 0"
        is_cut = source.dtype.is_float and result.dtype.is_integer
        return f"truncated({x}, {literal(low)}, {literal(high)})" if is_cut else x
    if source.dtype.is_float:
        require(node.kind == "QUANTIZE" and result.dtype in _QUANTIZED, "its types do not fit")
        bounds = f"{low - zero(result)}, {high - zero(result)}"
        return sum_of((1, f"quantize({x}, {literal(scale(result))}, {bounds})"), (zero(result), ""))
    (steps,) = _steps(node, [x])
    if result.dtype.is_float:
        return f"(float){steps} * {literal(scale(source))}"
    return _stored(node, _times(steps, scale(source) / scale(result)))


def _steps(node: Node, operands: Sequence[str]) -> list[str]:
    """The operands, counted from their zero points."""
    pairs = zip(operands, map(zero, node.operands), strict=True)
    return [f"({sum_of((1, x), (-offset, ''))})" if offset else x for x, offset in pairs]


def _stored(node: Node, steps: str) -> str:
    offset = zero(node.output)
    low, high = limits(node.output, node.options.get("activation"))
    least, greatest = type_limits(DType.INT32)
    bounds = f"{literal(max(low - offset, least))}, {literal(min(high - offset, greatest))}"
    return sum_of((1, f"clamp({steps}, {bounds})"), (offset, ""))


def _factor(real: Any) -> str:
    multiplier, shift, *_ = requantization(real)
    return f"{int(multiplier)}, {int(shift)}"


def _times(x: str, real: Any) -> str:
    return f"rescale({x}, {_factor(real)})"


def _aligned(node: Node, x: str, y: str, bits: int) -> tuple[str, str, float]:
    """Both operands on one scale, and that scale."""
    common = 2 * max(scale(node.x), scale(node.y))
    left, right = (scale(value) / common for value in (node.x, node.y))
    return (_times(f"{x} * {2**bits}", left), _times(f"{y} * {2**bits}", right), common / 2**bits)


def _sum(node: Node, call: Call, x: str, y: str) -> str:
    x, y, common = _aligned(node, x, y, 15 if node.x.dtype is DType.INT16 else 20)
    return _times(f"{x} {'+' if node.kind == 'ADD' else '-'} {y}", common / scale(node.output))


def _sum_of_many(node: Node, call: Call, *steps: str) -> str:
    """The interpreter gives all the scale of the first, and starts as if after a stored 0."""
    first = node.operands[0]
    require(all(zero(value) == zero(first) for value in node.operands), "its zero points differ")
    total = f"(int32_t)((uint32_t)({' + '.join(steps)} - {_signed(zero(first))}) << 19)"
    return _times(total, scale(first) / (2**19 * scale(node.output)))


def _signed(number: int) -> str:
    return f"({number})" if number < 0 else str(number)


def _squared_difference(node: Node, call: Call, x: str, y: str) -> str:
    x, y, common = _aligned(node, x, y, 0 if node.x.dtype is DType.INT16 else 7)
    return _times(f"({x} - {y}) * ({x} - {y})", common * common / scale(node.output))


def _ratio(node: Node, factor: float = 1) -> float:
    return scale(node.x) * float(np.float32(factor)) / scale(node.output)


def _relu6(node: Node, call: Call, x: str) -> str:
    """It clamps in the operand's scale, and never looks at the result's."""
    six = min(int(float(np.float32(6) / np.float32(scale(node.x))) + 0.5), 2**16)
    return sum_of((1, f"clamp({x}, 0, {six})"), (zero(node.x) - zero(node.output), ""))


def _prelu(node: Node, call: Call, x: str, alpha: str) -> str:
    below = _times(f"{x} * {alpha}", _product(node.x, node.alpha) / scale(node.output))
    return f"{x} < 0 ? {below} : {_times(x, scale(node.x) / scale(node.output))}"


def _multiplied(node: Node, call: Call, x: str, y: str) -> str:
    factor = _product(node.x, node.y) / scale(node.output)
    if factor >= 2**31 and node.output.dtype is DType.INT8:
        factor = 256  # The interpreter's shift is undefined. Any product but 0 saturates.
    return _times(f"{x} * {y}", factor)


def _product(x: Value, y: Value) -> float:
    return scale(x) * scale(y)


def _on_curve(node: Node, call: Call, x: str) -> str:
    require(node.x.dtype is DType.INT16, "the kernel does not work at this scale")
    require(abs(scale(node.output) * 2**15 - 1) < 1e-3, "its result needs the scale 1/32768")
    factor, bits = curve_steps(scale(node.x), (0, 1) if node.kind == "TANH" else (0,))
    require(factor < 2**16, "the scale of its operand is too large")
    curve = call.array("curve", logistic_curve())
    return f"{node.kind.lower()}16({curve}, scale16({x}, {factor}, {bits}))"


def _quotient(node: Node, call: Call, x: str, y: str) -> str:
    real = scale(node.x) / (scale(node.y) * scale(node.output))
    return f"divide_steps({x}, {y}, {_factor(real)})"


def _inverse_root(node: Node, call: Call, x: str) -> str:
    real = 1 / (scale(node.x) ** 0.5 * scale(node.output))
    return f"inverse_root_steps({x}, {_factor(real)})"


_ON_STEPS: dict[str, Callable[..., str]] = {
    "ADD": _sum,
    "SUB": _sum,
    "ADD_N": _sum_of_many,
    "MUL": _multiplied,
    "DIV": _quotient,
    "SQUARED_DIFFERENCE": _squared_difference,
    "ABS": lambda n, call, x: _times(f"{x} < 0 ? -{x} : {x}", _ratio(n)),
    "RELU": lambda n, call, x: _times(f"{x} < 0 ? 0 : {x}", _ratio(n)),
    "RELU6": _relu6,
    "LEAKY_RELU": lambda n, call, x: (
        f"{x} < 0 ? {_times(x, _ratio(n, n.alpha))} : {_times(x, _ratio(n))}"
    ),
    "PRELU": _prelu,
    "LOGISTIC": _on_curve,
    "TANH": _on_curve,
    "RSQRT": _inverse_root,
}
"""From operands to a result that all count from their zero points."""
