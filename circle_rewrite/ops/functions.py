"""Functions of one number, activations among them."""

import math
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Node
from circle_rewrite.ops.elementwise import elementwise
from circle_rewrite.ops.registry import BYTES, FLOAT, INTEGERS, REAL
from circle_rewrite.ops.versions import (
    F16,
    I8,
    I16,
    I32,
    INT8_THEN_INT16,
    U8,
    is_plain_int16,
    versions,
)

_LOOKUP_TABLE = versions({I8: 2, I16: 2})
_SIGNED = FLOAT | {I8, I16}
elementwise(
    "ABS",
    "x",
    np.abs,
    "AbsOptions",
    types=_SIGNED | {I32},
    version=versions({I32: 5, is_plain_int16: 4, I16: 3, I8: 2, U8: 2}),
)
elementwise("NEG", "x", np.negative, "NegOptions", types=FLOAT | INTEGERS)
elementwise("SIGN", "x", np.sign, "SignOptions", types=FLOAT | {I32}, version=versions({I32: 2}))
elementwise("SQUARE", "x", np.square, "SquareOptions")
elementwise("SQRT", "x", np.sqrt, version=_LOOKUP_TABLE)
elementwise("RSQRT", "x", lambda x: 1 / np.sqrt(x), types=_SIGNED, version=INT8_THEN_INT16)
elementwise("EXP", "x", np.exp, "ExpOptions", types=_SIGNED, version=_LOOKUP_TABLE)
elementwise("LOG", "x", np.log, version=_LOOKUP_TABLE)
elementwise("SIN", "x", np.sin, version=versions({F16: 2}))
elementwise("COS", "x", np.cos, "CosOptions", version=versions({F16: 2}))
elementwise("FLOOR", "x", np.floor)
elementwise("CEIL", "x", np.ceil)
elementwise("ROUND", "x", np.rint)
elementwise("ZEROS_LIKE", "x", np.zeros_like, "ZerosLikeOptions", types=FLOAT | INTEGERS)

CLAMPS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
"""Bounds by operator. The first three are also the names of the activations that can be fused."""


def clamp(x: Array, name: str) -> Array:
    low, high = CLAMPS[name]
    return np.maximum(x, low) if high == math.inf else np.clip(x, low, high)


def _clamp_to_own_bounds(node: Node, x: Array) -> Array:
    return clamp(x, node.kind)


def _gelu(node: Node, x: Array) -> Any:
    x = x.astype(np.float64)
    if node.approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2))


elementwise(
    "RELU",
    "x",
    None,
    evaluate=_clamp_to_own_bounds,
    types=REAL,
    version=versions({I16: 3, I8: 2, U8: 2}),
)
elementwise("RELU6", "x", None, evaluate=_clamp_to_own_bounds, types=REAL, version=INT8_THEN_INT16)
elementwise("RELU_N1_TO_1", "x", None, evaluate=_clamp_to_own_bounds, types=FLOAT | BYTES)
elementwise("RELU_0_TO_1", "x", None, evaluate=_clamp_to_own_bounds, types=FLOAT | BYTES)
elementwise(
    "LEAKY_RELU",
    "x",
    None,
    "LeakyReluOptions",
    types=REAL,
    evaluate=lambda node, x: np.where(x > 0, x, x * node.alpha),
    version=versions({I16: 2}),
)
elementwise("LOGISTIC", "x", lambda x: 1 / (1 + np.exp(-x)), types=REAL, version=INT8_THEN_INT16)
elementwise("TANH", "x", np.tanh, types=REAL, version=INT8_THEN_INT16)
elementwise("ELU", "x", lambda x: np.where(x < 0, np.expm1(x), x), types=FLOAT | {I8})
elementwise(
    "HARD_SWISH",
    "x",
    lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "HardSwishOptions",
    types=FLOAT | BYTES,
)
elementwise(
    "GELU",
    "x",
    None,
    "GeluOptions",
    evaluate=_gelu,
    types=FLOAT | BYTES,
    version=versions({F16: 3, I8: 2, U8: 2}),
)
