"""Arithmetic, comparisons and logic on two or more operands."""

from functools import partial
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Node
from circle_rewrite.ops.bounds import NOT_NEGATIVE, UNBOUNDED, at_corners
from circle_rewrite.ops.elementwise import elementwise
from circle_rewrite.ops.registry import (
    BYTES,
    FLOAT,
    INTEGERS,
    NUMBERS,
    PICKING,
    SELECTING,
    describe,
)
from circle_rewrite.ops.versions import (
    BOOL,
    F16,
    I8,
    I16,
    I32,
    I64,
    STRING,
    U8,
    U32,
    Condition,
    is_plain_int16,
)


def _broadcasts_above_rank_4(node: Node) -> bool:
    return node.x.shape != node.y.shape and max(node.x.rank or 0, node.y.rank or 0) > 4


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


_arithmetic = partial(elementwise, exact=True, rescales=True, activates=True)
_sum = partial(
    _arithmetic,
    tracks_elements=True,
    homogeneous=True,
    types=NUMBERS,
    implied_options=_general_int16_kernel,
    finest_result={I8: 1 / 100, I16: 1 / 2048},
)
_sum(
    "ADD",
    "x y",
    np.add,
    commutative=True,
    version={F16: 6, is_plain_int16: 5, I64: 4, _general_int16: 3, I8: 2},
)
_sum(
    "SUB",
    "x y",
    np.subtract,
    version={_general_int16: 5, I64: 4, _broadcasts_above_rank_4: 3, I8: 2},
)
_arithmetic(
    "MUL",
    "x y",
    np.multiply,
    commutative=True,
    tracks_elements=True,
    types=NUMBERS,
    version={
        F16: 8,
        is_plain_int16: 7,
        U32: 7,
        DType.COMPLEX64: 6,
        I64: 5,
        I16: 4,
        _rescales_up: 3,
        I8: 2,
    },
)
_arithmetic(
    "DIV",
    "x y",
    _divide,
    bounds=lambda node, x, y: at_corners(node, x, y) if y[0] > 0 or y[1] < 0 else UNBOUNDED,
    types=FLOAT | {I32, U8},
    pole=1,
    version={_broadcasts_above_rank_4: 2},
)
_floored = partial(elementwise, exact=True, jumps=True, tracks_elements=True)
_floored(
    "FLOOR_DIV",
    "x y",
    lambda x, y: np.floor(x.astype(np.float64) / y) if x.dtype.kind == "f" else x // y,
    types=FLOAT | {I32},
    version={I16: 3, I8: 3, DType.FLOAT32: 2},
)
_floored("FLOOR_MOD", "x y", np.mod, types=FLOAT | INTEGERS, version={I16: 2, I8: 2})
elementwise("POW", "x y", np.power, pole=0, types=FLOAT | {I32})
elementwise("ATAN2", "x y", np.arctan2, pole=1)
elementwise(
    "SQUARED_DIFFERENCE",
    "x y",
    lambda x, y: np.square(x - y),
    exact=True,
    rescales=True,
    commutative=True,
    bounds=lambda node, x, y: NOT_NEGATIVE,
    types=FLOAT | {I32, I8},
    version={I8: 2},
)
elementwise(
    "PRELU",
    "x alpha",
    lambda x, alpha: np.where(x >= 0, x, x * alpha),
    exact=True,
    rescales=True,
    types=FLOAT | BYTES,
    max_rank=4,
    homogeneous=True,
)
elementwise("ADD_N", "*values", lambda *arrays: sum(arrays[1:], arrays[0]), types=FLOAT | {I32})

for _name, _function in {"MAXIMUM": np.maximum, "MINIMUM": np.minimum}.items():
    elementwise(
        _name,
        "x y",
        _function,
        options="MaximumMinimumOptions",
        commutative=True,
        types=NUMBERS,
        version={I16: 4, _broadcasts_above_rank_4: 3, I8: 2},
        **SELECTING,
        **PICKING,
    )


def _comparison(name: str, function: Any, newer: dict[Condition, int], **traits: Any) -> None:
    elementwise(
        name,
        "x y",
        function,
        dtype=lambda node: BOOL,
        rescales=True,
        types=FLOAT | INTEGERS | BYTES,
        version={**newer, I8: 2},
        **traits,
    )


_comparison("EQUAL", np.equal, {I16: 5, STRING: 3}, commutative=True)
_comparison("NOT_EQUAL", np.not_equal, {I16: 4, STRING: 3}, commutative=True)
_comparison("LESS", np.less, {I16: 3})
_comparison("LESS_EQUAL", np.less_equal, {})
_comparison("GREATER", np.greater, {F16: 3})
_comparison("GREATER_EQUAL", np.greater_equal, {I16: 3})

_BOOL = frozenset({BOOL})
elementwise("LOGICAL_AND", "x y", np.logical_and, commutative=True, types=_BOOL)
elementwise("LOGICAL_OR", "x y", np.logical_or, commutative=True, types=_BOOL)
elementwise("LOGICAL_NOT", "x", np.logical_not, types=_BOOL)

elementwise(
    "SELECT_V2",
    "condition x y",
    np.where,
    types=None,
    shares_scale=True,
    dtype=lambda node: node.x.dtype,
    **PICKING,
)


def _select(node: Node, condition: Array, x: Array, y: Array) -> Array:
    # Unlike SELECT_V2, a condition of rank 1 chooses along the first axis.
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


describe(
    "SELECT",
    "condition x y",
    shape=lambda node: node.x.shape,
    dtype=lambda node: node.x.dtype,
    evaluate=_select,
    shares_scale=True,
    version={lambda node: node.x.rank == 5: 3},
    **PICKING,
)
