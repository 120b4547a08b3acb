"""Computing an elementwise operator on stored numbers, as TFLite Micro does."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from circle_rewrite.ir import Activation, Array, DType, Node, Quantization, Value
from circle_rewrite.ops.evaluation import evaluate
from circle_rewrite.ops.functions import CLAMPS
from circle_rewrite.ops.int8_kernels import KERNELS
from circle_rewrite.ops.shapes import NotInferable

_CORRECTLY_ROUNDED = frozenset({
    "ABS", "ADD", "CEIL", "DIV", "FLOOR", "MAXIMUM", "MINIMUM", "MUL", "NEG", "RELU", "RELU6",
    "RSQRT", "SQRT", "SQUARE", "SUB",
})  # fmt: skip
"""In float32 these are the same on every processor. EXP and its like depend on the C library."""


def int8_quantization(value: Value) -> Quantization | None:
    """That of an int8 value with one usable scale and zero point."""
    found = value.quantization
    if value.dtype is DType.INT8 and found and found.per_tensor and 0 < found.scale < math.inf:
        return found if -128 <= found.zero_point <= 127 else None
    return None


def activation_range(activation: int, quantization: Quantization) -> tuple[int, int]:
    """The stored int8 numbers that a fused activation lets through."""
    bounds = np.array(CLAMPS.get(Activation(activation).name, (-math.inf, math.inf)))
    low, high = quantization.quantize(bounds, DType.INT8).tolist()
    return low, high


def has_micro_evaluation(node: Node) -> bool:
    if node.pinned or node.options.get("activation", 0) > Activation.RELU6:
        return False
    values = (*node.operands, *node.outputs)
    floats = [value.dtype is DType.FLOAT32 for value in values]
    is_known = all(value.dtype is DType.FLOAT32 or int8_quantization(value) for value in values)
    if not (node.op.elementwise and is_known):
        return False
    if node.kind in ("QUANTIZE", "DEQUANTIZE") and any(floats):
        return floats == [node.kind == "QUANTIZE", node.kind == "DEQUANTIZE"]
    if all(floats):
        return node.kind in _CORRECTLY_ROUNDED
    return not any(floats) and node.kind in KERNELS


def evaluate_on_micro(
    node: Node, arrays: Sequence[Array], kernels: Mapping[str, Callable[..., Array]] = KERNELS
) -> Array | None:
    """The stored result for stored operands. None where it is not certain to the bit."""
    if not has_micro_evaluation(node):
        return None
    given, result = [int8_quantization(v) for v in node.operands], int8_quantization(node.output)
    if not given[0]:
        return _from_float(node, arrays, result)
    if not result:
        return given[0].dequantize(arrays[0])
    steps = [a.astype(np.int64) - q.zero_point for a, q in zip(arrays, given, strict=True) if q]
    try:
        with np.errstate(over="raise"):
            stored = kernels[node.kind](node, *steps) + result.zero_point
    except (NotInferable, ArithmeticError):
        return None
    low, high = activation_range(node.options.get("activation", 0), result)
    return np.asarray(np.clip(stored, low, high), np.int8)


def _from_float(node: Node, arrays: Sequence[Array], result: Quantization | None) -> Array | None:
    if result:  # The kernel converts to int32 before it clamps.
        fits = np.abs(arrays[0]).max(initial=0) < 2**30 * result.scale
        return result.quantize(arrays[0], DType.INT8) if fits else None
    found = evaluate(node, arrays)
    return found[0] if found and np.isfinite(found[0]).all() else None
