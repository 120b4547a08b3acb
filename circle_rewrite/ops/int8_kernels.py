"""What TFLite Micro's elementwise int8 kernels compute, to the bit.

CMSIS-NN's kernels give the same. LiteRT's do not always: it fills tables for LOGISTIC and TANH in
float, and its vectorized kernels round once. Scales are divided in float64, as in the tflite-micro
wheel. Older sources do some of that in float32, which moves about one result in 500,000 by a step.

Each function takes the node and its operands minus their zero points. It returns the result
before the zero point is added and the range is applied.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.ops import fixed_point
from circle_rewrite.ops.fixed_point import (
    quantize_multiplier,
    rescale,
    shift_left,
    shift_right,
    shift_right_half_up,
)
from circle_rewrite.ops.shapes import NotInferable

_ADD_HEADROOM = 20
_SQUARE_HEADROOM = 7


def _scale(value: Value) -> float:
    assert value.quantization
    return value.quantization.scale


def _ratio(node: Node, real: Any, factor: float = 1) -> float:
    return float(real(_scale(node.x)) * real(np.float32(factor)) / real(_scale(node.output)))


def _aligned(node: Node, x: Array, y: Array, bits: int, real: Any = float) -> tuple[Any, ...]:
    """Both operands on one scale, and that scale."""
    common = 2 * max(_scale(node.x), _scale(node.y))
    left, right = (real(_scale(value)) / real(common) for value in (node.x, node.y))
    return rescale(x << bits, left), rescale(y << bits, right), real(common / 2**bits)


def add(node: Node, x: Array, y: Array) -> Array:
    x, y, scale = _aligned(node, x, y, _ADD_HEADROOM)
    return rescale(x + y, scale / _scale(node.output))


def sub(node: Node, x: Array, y: Array, real: Any = float) -> Array:
    x, y, scale = _aligned(node, x, y, _ADD_HEADROOM, real)
    return rescale(x - y, scale / real(_scale(node.output)))


def squared_difference(node: Node, x: Array, y: Array) -> Array:
    x, y, scale = _aligned(node, x, y, _SQUARE_HEADROOM)
    return rescale((x - y) ** 2, scale * scale / _scale(node.output))


def mul(node: Node, x: Array, y: Array) -> Array:
    return rescale(x * y, _scale(node.x) * _scale(node.y) / _scale(node.output))


def extremum(node: Node, x: Array, y: Array) -> Array:
    """MAXIMUM and MINIMUM compare stored numbers, whatever their scales."""
    choose = np.maximum if node.kind == "MAXIMUM" else np.minimum
    return np.asarray(choose(x + node.x.zero_point, y + node.y.zero_point) - node.output.zero_point)


def requantize(node: Node, x: Array) -> Array:
    return rescale(x, _scale(node.x) / _scale(node.output))


def absolute(node: Node, x: Array, real: Any = float) -> Array:
    return rescale(np.abs(x), _ratio(node, real))


def relu(node: Node, x: Array, real: Any = float) -> Array:
    return rescale(np.maximum(x, 0), _ratio(node, real))


def relu6(node: Node, x: Array) -> Array:
    """It clamps in the operand's scale, and never looks at the result's."""
    six = math.floor(float(np.float32(6) / np.float32(_scale(node.x))) + 0.5)
    return np.asarray(np.clip(x, 0, min(six, 255)) + node.x.zero_point - node.output.zero_point)


def leaky_relu(node: Node, x: Array, real: Any = float) -> Array:
    if node.alpha < 0:
        raise NotInferable("releases differ in how they round with a negative slope")
    below, above = (rescale(x, _ratio(node, real, slope)) for slope in (node.alpha, 1))
    return np.where(x < 0, below, above)


def prelu(node: Node, x: Array, alpha: Array) -> Array:
    below = rescale(x * alpha, _scale(node.x) * _scale(node.alpha) / _scale(node.output))
    return np.where(x < 0, below, requantize(node, x))


def _in_q4(node: Node, x: Array) -> tuple[Array, Array]:
    """The operand of LOGISTIC or TANH, and where it is too large, so that the result saturates."""
    real = _scale(node.x) * 2**27
    saturates = np.abs(x) >= math.floor(15 * 2.0 ** (27 - math.frexp(real)[1]))
    if real < 1 or saturates[x == 0].any():
        raise NotInferable("the kernel does not work at this scale")
    return rescale(x * ~saturates, real), saturates


def logistic(node: Node, x: Array) -> Array:
    q4, saturates = _in_q4(node, x)
    steps = np.where(saturates, 256 * (x > 0), shift_right(fixed_point.logistic(q4), 23))
    return np.asarray(steps - 128 - node.output.zero_point)


def tanh(node: Node, x: Array) -> Array:
    q4, saturates = _in_q4(node, x)
    steps = np.where(saturates, 128 * np.sign(x), shift_right(fixed_point.tanh(q4), 24))
    return np.asarray(steps - node.output.zero_point)


def hard_swish(node: Node, x: Array) -> Array:
    """All in 16 bits: x on the result's scale, times a gate that runs from 0 to 1."""

    def scaled(numbers: Array, scale: float) -> tuple[Array, int]:
        ratio = np.float32(_scale(node.x) / 128) / np.float32(scale)
        multiplier, exponent = quantize_multiplier(ratio)
        narrow = np.minimum(shift_right_half_up(multiplier, 16), 2**15 - 1)
        raised = shift_left(numbers, max(int(exponent) - 1, 0), 16)
        return shift_right_half_up(raised * narrow, 15), int(exponent)

    gate, exponent = scaled(x << 7, 3 / 2**15)
    gate = shift_left(gate, 1, 16) if exponent > 0 else shift_right(gate, -exponent)
    linear, exponent = scaled(x << 7, _scale(node.output))
    if exponent > 0:
        raise NotInferable("the kernel does not load with these scales")
    product = ((gate + 2**15) >> 1) * linear
    return shift_right(np.sign(product) * (np.abs(product) >> 15), -exponent)


KERNELS: dict[str, Callable[..., Array]] = {
    "ADD": add, "SUB": sub, "MUL": mul, "SQUARED_DIFFERENCE": squared_difference,
    "MAXIMUM": extremum, "MINIMUM": extremum, "QUANTIZE": requantize, "ABS": absolute,
    "RELU": relu, "RELU6": relu6, "LEAKY_RELU": leaky_relu, "PRELU": prelu, "LOGISTIC": logistic,
    "TANH": tanh, "HARD_SWISH": hard_swish,
}  # fmt: skip
OLDER_KERNELS: dict[str, Callable[..., Array]] = {
    name: partial(KERNELS[name], real=np.float32) for name in ("ABS", "LEAKY_RELU", "RELU", "SUB")
}
