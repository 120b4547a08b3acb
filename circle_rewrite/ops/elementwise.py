"""Operators that work element by element, with broadcasting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Perm, Permuted, Shape
from circle_rewrite.ops.registry import (
    ANY_DATA,
    BYTES,
    FLOAT,
    INT8_IS_2,
    INT8_THEN_INT16,
    INTEGERS,
    NUMBERS,
    QUANTIZED,
    Condition,
    describe,
    versions,
)
from circle_rewrite.ops.shapes import broadcast, expect, same_as_input, shape_of
from circle_rewrite.schema import schema_of

F16, I8, U8, I16 = DType.FLOAT16, DType.INT8, DType.UINT8, DType.INT16
I32, I64, U32 = DType.INT32, DType.INT64, DType.UINT32
TYPE_CODES = schema_of("tflite").codes["TensorType"]


def _broadcast_shape(node: Node) -> Shape:
    if node.op.operands == ("x", "y"):
        expect(node.x.dtype is node.y.dtype, "the operands differ in type")
    return broadcast(*map(shape_of, node.operands))


def _follows(node: Node, perm: Perm) -> Permuted | None:
    return None if _may_wrap(node) else Permuted({}, perm)


def _may_wrap(node: Node) -> bool:
    """8-bit ADD narrows to 16 bits in its vectorized part, so results then depend on position."""
    if node.kind != "ADD" or node.output.dtype not in BYTES:
        return False
    x, y, result = (value.quantization for value in (node.x, node.y, node.output))
    if not (x and y and result and x.scales and y.scales and result.scales):
        return False
    return 255 * (x.scales[0] + y.scales[0]) >= (2**15 - 256) * result.scales[0]


def elementwise(
    name: str,
    operands: str,
    function: Callable[..., Any] | None,
    options: str | None = None,
    **traits: Any,
) -> None:
    if function:
        traits["evaluate"] = lambda node, *arrays: function(*arrays)
    traits.setdefault("types", FLOAT)
    shape = same_as_input if operands == "x" else _broadcast_shape
    describe(name, operands, options, shape=shape, elementwise=True, permute=_follows, **traits)


def _broadcasts_above_rank_4(node: Node) -> bool:
    return node.x.shape != node.y.shape and max(node.x.rank or 0, node.y.rank or 0) > 4


def _plain_int16(node: Node) -> bool:
    return node.x.dtype is I16 and not node.x.quantization


def _general_int16(node: Node) -> bool:
    return node.x.dtype is I16 and not node.pot_scale_int16


def _rescales_up(node: Node) -> bool:
    x, y, result = (value.quantization for value in (node.x, node.y, node.output))
    return bool(x and y and result and x.scales[0] * y.scales[0] >= result.scales[0])


def _general_int16_kernel(node: Node) -> dict[str, Any]:
    # The default selects an old kernel that only takes power-of-two scales.
    return {"pot_scale_int16": False} if node.x.dtype is I16 else {}


def _divide(x: Array, y: Array) -> Any:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


elementwise(
    "ADD",
    "x y",
    np.add,
    "AddOptions",
    commutative=True,
    tracks_elements=True,
    types=NUMBERS,
    implied_options=_general_int16_kernel,
    version=versions({F16: 6, _plain_int16: 5, I64: 4, _general_int16: 3, I8: 2}),
)
elementwise(
    "SUB",
    "x y",
    np.subtract,
    "SubOptions",
    tracks_elements=True,
    types=NUMBERS,
    implied_options=_general_int16_kernel,
    version=versions({_general_int16: 5, I64: 4, _broadcasts_above_rank_4: 3, I8: 2}),
)
elementwise(
    "MUL",
    "x y",
    np.multiply,
    "MulOptions",
    commutative=True,
    tracks_elements=True,
    types=NUMBERS,
    version=versions(
        {
            F16: 8,
            _plain_int16: 7,
            U32: 7,
            DType.COMPLEX64: 6,
            I64: 5,
            I16: 4,
            _rescales_up: 3,
            I8: 2,
        }
    ),
)
elementwise(
    "DIV",
    "x y",
    _divide,
    "DivOptions",
    types=FLOAT | {I32, U8},
    version=versions({_broadcasts_above_rank_4: 2}),
)
elementwise(
    "FLOOR_DIV",
    "x y",
    lambda x, y: np.floor(x.astype(np.float64) / y) if x.dtype.kind == "f" else x // y,
    "FloorDivOptions",
    tracks_elements=True,
    types=FLOAT | {I32},
    version=versions({I16: 3, I8: 3, DType.FLOAT32: 2}),
)
elementwise(
    "FLOOR_MOD",
    "x y",
    np.mod,
    "FloorModOptions",
    tracks_elements=True,
    types=FLOAT | INTEGERS,
    version=versions({I16: 2, I8: 2}),
)
elementwise("POW", "x y", np.power, "PowOptions", types=FLOAT | {I32})
elementwise("ATAN2", "x y", np.arctan2, "ATan2Options")
elementwise(
    "SQUARED_DIFFERENCE",
    "x y",
    lambda x, y: np.square(x - y),
    "SquaredDifferenceOptions",
    commutative=True,
    types=FLOAT | {I32, I8},
    version=INT8_IS_2,
)
elementwise(
    "PRELU",
    "x alpha",
    lambda x, alpha: np.where(x >= 0, x, x * alpha),
    types=FLOAT | BYTES,
    max_rank=4,
)
elementwise(
    "ADD_N",
    "*values",
    lambda *arrays: sum(arrays[1:], arrays[0]),
    "AddNOptions",
    types=FLOAT | {I32},
)

for _name, _function in {"MAXIMUM": np.maximum, "MINIMUM": np.minimum}.items():
    elementwise(
        _name,
        "x y",
        _function,
        "MaximumMinimumOptions",
        commutative=True,
        types=NUMBERS,
        version=versions({I16: 4, _broadcasts_above_rank_4: 3, I8: 2}),
    )


def _comparison(name: str, function: Any, newer: dict[Condition, int], **traits: Any) -> None:
    table = name.title().replace("_", "") + "Options"
    elementwise(
        name,
        "x y",
        function,
        table,
        dtype=lambda node: DType.BOOL,
        types=FLOAT | INTEGERS | BYTES,
        version=versions({**newer, I8: 2}),
        **traits,
    )


_comparison("EQUAL", np.equal, {I16: 5, DType.STRING: 3}, commutative=True)
_comparison("NOT_EQUAL", np.not_equal, {I16: 4, DType.STRING: 3}, commutative=True)
_comparison("LESS", np.less, {I16: 3})
_comparison("LESS_EQUAL", np.less_equal, {})
_comparison("GREATER", np.greater, {F16: 3})
_comparison("GREATER_EQUAL", np.greater_equal, {I16: 3})

_BOOL = frozenset({DType.BOOL})
elementwise(
    "LOGICAL_AND", "x y", np.logical_and, "LogicalAndOptions", commutative=True, types=_BOOL
)
elementwise("LOGICAL_OR", "x y", np.logical_or, "LogicalOrOptions", commutative=True, types=_BOOL)
elementwise("LOGICAL_NOT", "x", np.logical_not, "LogicalNotOptions", types=_BOOL)

elementwise(
    "SELECT_V2",
    "condition x y",
    np.where,
    "SelectV2Options",
    types=None,
    dtype=lambda node: node.x.dtype,
)


def _select(node: Node, condition: Array, x: Array, y: Array) -> Array:
    # Unlike SELECT_V2, a condition of rank 1 chooses along the first axis.
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


describe(
    "SELECT",
    "condition x y",
    "SelectOptions",
    shape=lambda node: node.x.shape,
    dtype=lambda node: node.x.dtype,
    evaluate=_select,
    version=versions({lambda node: node.x.rank == 5: 3}),
)

_LOOKUP_TABLE = versions({I8: 2, I16: 2})
_SIGNED = FLOAT | {I8, I16}
elementwise(
    "ABS",
    "x",
    np.abs,
    "AbsOptions",
    types=_SIGNED | {I32},
    version=versions({I32: 5, _plain_int16: 4, I16: 3, I8: 2, U8: 2}),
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


_ALL_REAL = FLOAT | QUANTIZED
elementwise(
    "RELU",
    "x",
    None,
    evaluate=_clamp_to_own_bounds,
    types=_ALL_REAL,
    version=versions({I16: 3, I8: 2, U8: 2}),
)
elementwise(
    "RELU6", "x", None, evaluate=_clamp_to_own_bounds, types=_ALL_REAL, version=INT8_THEN_INT16
)
elementwise("RELU_N1_TO_1", "x", None, evaluate=_clamp_to_own_bounds, types=FLOAT | BYTES)
elementwise("RELU_0_TO_1", "x", None, evaluate=_clamp_to_own_bounds, types=FLOAT | BYTES)
elementwise(
    "LEAKY_RELU",
    "x",
    None,
    "LeakyReluOptions",
    types=_ALL_REAL,
    evaluate=lambda node, x: np.where(x > 0, x, x * node.alpha),
    version=versions({I16: 2}),
)
elementwise(
    "LOGISTIC", "x", lambda x: 1 / (1 + np.exp(-x)), types=_ALL_REAL, version=INT8_THEN_INT16
)
elementwise("TANH", "x", np.tanh, types=_ALL_REAL, version=INT8_THEN_INT16)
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


def _involves(*dtypes: DType) -> Condition:
    return lambda node: node.x.dtype in dtypes or node.output.dtype in dtypes


def _cast(node: Node, x: Array) -> Array:
    return x if x.dtype == object else x.astype(node.output.dtype.numpy)


def _cast_options(node: Node) -> dict[str, Any]:
    source, result = node.x.dtype.name, node.output.dtype.name
    return {"in_data_type": TYPE_CODES[source], "out_data_type": TYPE_CODES[result]}


def stored_dtype(node: Node) -> DType:
    """For operators whose result type is the caller's choice."""
    return node.output.dtype


elementwise(
    "CAST",
    "x",
    None,
    "CastOptions",
    dtype=stored_dtype,
    evaluate=_cast,
    tracks_elements=True,
    implied_options=_cast_options,
    types=ANY_DATA | {F16},
    version=versions(
        {
            _involves(DType.BFLOAT16): 7,
            DType.INT4: 6,
            _involves(DType.FLOAT64, F16): 5,
            _involves(DType.UINT16): 4,
            _involves(I8): 3,
            _involves(U32): 2,
        }
    ),
)
elementwise(
    "FAKE_QUANT",
    "x",
    None,
    "FakeQuantOptions",
    version=versions({lambda node: node.narrow_range: 2}),
)


def _per_axis(node: Node) -> bool:
    return any(v.quantization and not v.quantization.per_tensor for v in (node.x, node.output))


elementwise(
    "QUANTIZE",
    "x",
    None,
    "QuantizeOptions",
    dtype=stored_dtype,
    types=_ALL_REAL | {I32},
    version=versions(
        {_involves(DType.INT4): 4, _per_axis: 3, lambda node: node.output.dtype is I16: 2}
    ),
)
elementwise(
    "DEQUANTIZE",
    "x",
    None,
    "DequantizeOptions",
    dtype=lambda node: DType.FLOAT32,
    types=QUANTIZED | {F16, DType.INT4},
    version=versions(
        {DType.UINT4: 8, DType.INT2: 7, DType.INT4: 6, I16: 3, F16: 3, _per_axis: 5, I8: 2}
    ),
)
