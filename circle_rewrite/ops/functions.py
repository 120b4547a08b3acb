"""Functions of one number, activations among them."""

import math
from typing import Any

import numpy as np

from circle_rewrite.ir import Activation, Array, Bounds, Node, Op
from circle_rewrite.ops.bounds import UNBOUNDED
from circle_rewrite.ops.elementwise import elementwise
from circle_rewrite.ops.registry import (
    BYTES,
    FLOAT,
    INTEGERS,
    REAL,
    SIGNED_UNIT_RANGE,
    UNIT_RANGE,
    builtin_op,
)
from circle_rewrite.ops.versions import F16, I8, I16, I32, INT8_THEN_INT16, U8, is_plain_int16

_LOOKUP_TABLE = {I8: 2, I16: 2}
_SIGNED = FLOAT | {I8, I16}
elementwise(
    "ABS",
    "x",
    np.abs,
    types=_SIGNED | {I32},
    version={I32: 5, is_plain_int16: 4, I16: 3, I8: 2, U8: 2},
)
elementwise("NEG", "x", np.negative, types=FLOAT | INTEGERS)
elementwise("SIGN", "x", np.sign, types=FLOAT | {I32}, version={I32: 2})
elementwise("SQUARE", "x", np.square)
elementwise("SQRT", "x", np.sqrt, pole=0, version=_LOOKUP_TABLE)
elementwise("RSQRT", "x", lambda x: 1 / np.sqrt(x), pole=0, types=_SIGNED, version=INT8_THEN_INT16)
elementwise("EXP", "x", np.exp, types=_SIGNED, version=_LOOKUP_TABLE)
elementwise("LOG", "x", np.log, pole=0, version=_LOOKUP_TABLE)
elementwise("SIN", "x", np.sin, version={F16: 2})
elementwise("COS", "x", np.cos, version={F16: 2})
elementwise("FLOOR", "x", np.floor)
elementwise("CEIL", "x", np.ceil)
elementwise("ROUND", "x", np.rint)
elementwise("ZEROS_LIKE", "x", np.zeros_like, types=FLOAT | INTEGERS)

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
    evaluate=_clamp_to_own_bounds,
    types=REAL,
    homogeneous=True,
    version={I16: 3, I8: 2, U8: 2},
)
elementwise(
    "RELU6",
    "x",
    evaluate=_clamp_to_own_bounds,
    types=REAL,
    shares_scale=True,
    version=INT8_THEN_INT16,
)
elementwise("RELU_N1_TO_1", "x", evaluate=_clamp_to_own_bounds, types=FLOAT | BYTES)
elementwise("RELU_0_TO_1", "x", evaluate=_clamp_to_own_bounds, types=FLOAT | BYTES)
elementwise(
    "LEAKY_RELU",
    "x",
    types=REAL,
    evaluate=lambda node, x: np.where(x > 0, x, x * node.alpha),
    homogeneous=True,
    version={I16: 2},
)
elementwise(
    "LOGISTIC",
    "x",
    lambda x: 1 / (1 + np.exp(-x)),
    types=REAL,
    fixed_scales=UNIT_RANGE,
    version=INT8_THEN_INT16,
)
elementwise(
    "TANH", "x", np.tanh, types=REAL, fixed_scales=SIGNED_UNIT_RANGE, version=INT8_THEN_INT16
)
elementwise("ELU", "x", lambda x: np.where(x < 0, np.expm1(x), x), types=FLOAT | {I8})
elementwise(
    "HARD_SWISH",
    "x",
    lambda x: x * np.clip(x + 3, 0, 6) / 6,
    types=FLOAT | BYTES,
    finest_result={I8: 1 / 128},
)
elementwise("GELU", "x", evaluate=_gelu, types=FLOAT | BYTES, version={F16: 3, I8: 2, U8: 2})

FUSED_CLAMPS: dict[int, Op] = {
    each: builtin_op(each.name) for each in Activation if each.name in CLAMPS
}
"""The operator that each fused activation equals. Kernels ignore the other activations."""
ACTIVATION_BOUNDS: dict[int, Bounds] = {
    Activation.NONE: UNBOUNDED,
    **{activation: CLAMPS[op.name] for activation, op in FUSED_CLAMPS.items()},
}
