"""Functions of one number, activations among them."""

import math
from collections.abc import Callable
from functools import partial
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


def _real_function(name: str, function: Callable[..., Any] | None = None, **traits: Any) -> None:
    elementwise(name, "x", function, rescales=True, **traits)


_real_function(
    "ABS",
    np.abs,
    exact=True,
    types=_SIGNED | {I32},
    version={I32: 5, is_plain_int16: 4, I16: 3, I8: 2, U8: 2},
)
_real_function("SQRT", np.sqrt, exact=True, pole=0, version=_LOOKUP_TABLE)
_real_function("RSQRT", lambda x: 1 / np.sqrt(x), pole=0, types=_SIGNED, version=INT8_THEN_INT16)
_real_function("EXP", np.exp, types=_SIGNED, version=_LOOKUP_TABLE)
_real_function("LOG", np.log, pole=0, version=_LOOKUP_TABLE)
_real_function("SIN", np.sin, version={F16: 2})
_real_function("COS", np.cos, version={F16: 2})
elementwise("NEG", "x", np.negative, exact=True, types=FLOAT | INTEGERS)
elementwise("SQUARE", "x", np.square, exact=True)
elementwise("SIGN", "x", np.sign, exact=True, jumps=True, types=FLOAT | {I32}, version={I32: 2})
elementwise("FLOOR", "x", np.floor, exact=True, jumps=True)
elementwise("CEIL", "x", np.ceil, exact=True, jumps=True)
elementwise("ROUND", "x", np.rint, exact=True, jumps=True)
elementwise("ZEROS_LIKE", "x", np.zeros_like, exact=True, types=FLOAT | INTEGERS)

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


_clamp = partial(_real_function, evaluate=_clamp_to_own_bounds, exact=True)
_clamp("RELU", types=REAL, homogeneous=True, version={I16: 3, I8: 2, U8: 2})
_clamp("RELU6", types=REAL, shares_scale=True, version=INT8_THEN_INT16)
_clamp("RELU_N1_TO_1", types=FLOAT | BYTES)
_clamp("RELU_0_TO_1", types=FLOAT | BYTES)
_real_function(
    "LEAKY_RELU",
    evaluate=lambda node, x: np.where(x > 0, x, x * node.alpha),
    exact=True,
    types=REAL,
    homogeneous=True,
    version={I16: 2},
)
_real_function(
    "LOGISTIC",
    lambda x: 1 / (1 + np.exp(-x)),
    types=REAL,
    fixed_scales=UNIT_RANGE,
    version=INT8_THEN_INT16,
)
_real_function("TANH", np.tanh, types=REAL, fixed_scales=SIGNED_UNIT_RANGE, version=INT8_THEN_INT16)
_real_function("ELU", lambda x: np.where(x < 0, np.expm1(x), x), types=FLOAT | {I8})
_real_function(
    "HARD_SWISH",
    lambda x: x * np.clip(x + 3, 0, 6) / 6,
    types=FLOAT | BYTES,
    finest_result={I8: 1 / 128},
)
_real_function("GELU", evaluate=_gelu, types=FLOAT | BYTES, version={F16: 3, I8: 2, U8: 2})

FUSED_CLAMPS: dict[int, Op] = {
    each: builtin_op(each.name) for each in Activation if each.name in CLAMPS
}
"""The operator that each fused activation equals. Kernels ignore the other activations."""
ACTIVATION_BOUNDS: dict[int, Bounds] = {
    Activation.NONE: UNBOUNDED,
    **{activation: CLAMPS[op.name] for activation, op in FUSED_CLAMPS.items()},
}
