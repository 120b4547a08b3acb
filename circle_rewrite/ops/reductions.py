"""Operators that combine the elements along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Inferred, Node
from circle_rewrite.ops.axes import (
    ON_NAMED_AXES,
    along_last_axis,
    keep_last_axes,
    named_axes,
    same_with_named_axes,
)
from circle_rewrite.ops.bounds import NOT_NEGATIVE, UNBOUNDED, hull
from circle_rewrite.ops.registry import (
    BYTES,
    FLOAT,
    NUMBERS,
    PICKING,
    REAL,
    SELECTING,
    SIGNED_UNIT_RANGE,
    TYPE_CODES,
    UNIT_RANGE,
    describe,
)
from circle_rewrite.ops.shapes import (
    NotInferable,
    entries,
    only_axis,
    reduced_shape,
    same_as_input,
    shape_of,
)
from circle_rewrite.ops.versions import ALWAYS, BOOL, F16, I8, I16, I32, I64, INT8_THEN_INT16, U8


def _reduced_shape(node: Node) -> Inferred:
    return reduced_shape(shape_of(node.x), named_axes(node), node.options.get("keep_dims", False))


def _reduction(name: str, function: Callable[..., Any], **traits: Any) -> None:
    def evaluate(node: Node, x: Array, _: Array) -> Any:
        return function(x, axis=tuple(named_axes(node)), keepdims=node.keep_dims)

    traits = {"types": NUMBERS, **ON_NAMED_AXES, **traits}
    describe(name, "x axes", "ReducerOptions", shape=_reduced_shape, evaluate=evaluate, **traits)


def _mean(x: Array, **axes: Any) -> Any:
    if x.dtype.kind != "f" or not x.size:
        raise NotInferable  # The kernel's integer rounding and empty mean are not modelled.
    return x.mean(dtype=np.float64, **axes)


_reduction(
    "MEAN",
    _mean,
    bounds=hull,
    homogeneous=True,
    rescales=True,
    vector_width=16,
    version=INT8_THEN_INT16,
)
_reduction(
    "SUM",
    np.sum,
    bounds=lambda node, x: NOT_NEGATIVE if x[0] >= 0 else UNBOUNDED,
    rescales=True,
    version={I8: 2},
    tracks_elements=True,
)
_reduction(
    "REDUCE_PROD",
    np.prod,
    rescales=True,
    types=NUMBERS - {U8},
    version={I8: 2, I16: 2},
    tracks_elements=True,
)
_reduction("REDUCE_MAX", np.max, bounds=hull, version=INT8_THEN_INT16, **SELECTING, **PICKING)
_reduction("REDUCE_MIN", np.min, bounds=hull, version=INT8_THEN_INT16, **SELECTING, **PICKING)
_reduction("REDUCE_ANY", np.any, types=frozenset({BOOL}))
_reduction("REDUCE_ALL", np.all, types=frozenset({BOOL}))


def _arg_reduction(name: str, function: Callable[..., Any]) -> None:
    describe(
        name,
        "x axis",
        shape=_reduced_shape,
        dtype=lambda node: I64 if node.output_type == TYPE_CODES["INT64"] else I32,
        implied_options=lambda node: {"output_type": TYPE_CODES[node.output.dtype.name]},
        evaluate=lambda node, x, _: function(x, only_axis(node)),
        types=FLOAT | BYTES | {I32, BOOL},
        rescales=True,
        version={BOOL: 3, I8: 2},
        **ON_NAMED_AXES,
    )


_arg_reduction("ARG_MAX", np.argmax)
_arg_reduction("ARG_MIN", np.argmin)


def _cumsum(node: Node, x: Array, _: Array) -> Array:
    axis = only_axis(node)
    total = np.cumsum(np.flip(x, axis) if node.reverse else x, axis, x.dtype)
    if node.exclusive:
        total = np.delete(np.insert(total, 0, 0, axis), -1, axis)
    return np.flip(total, axis) if node.reverse else total


describe("CUMSUM", "x axis", evaluate=_cumsum, shape=same_with_named_axes, **ON_NAMED_AXES)
describe(
    "TOPK_V2",
    "x k",
    shape=lambda node: [(*shape_of(node.x)[:-1], *entries(node.k))] * 2,
    reads=along_last_axis,
    jumps=True,
    dtype=lambda node: [node.x.dtype, I16 if node.outputs[1].dtype is I16 else I32],
    version={I16: 3, I8: 2},
)
describe(
    "WHERE",
    "condition",
    shape=lambda node: (None, node.condition.rank),
    dtype=lambda node: I64,
    version={BOOL: 1, ALWAYS: 2},
)
describe(
    "UNIQUE",
    "x",
    shape=lambda node: [(None,), node.x.shape],
    jumps=True,
    dtype=lambda node: [node.x.dtype, I64 if node.idx_out_type == TYPE_CODES["INT64"] else I32],
)


def _log_softmax(x: Array) -> Any:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _l2_normalize(node: Node, x: Array) -> Any:
    return x / np.maximum(np.sqrt(np.square(x).sum(-1, keepdims=True)), 1e-6)


_LAST_AXIS: dict[str, Any] = {
    "shape": same_as_input,
    "reads": along_last_axis,
    "rearrange": keep_last_axes,
    "rescales": True,
}
describe(
    "SOFTMAX",
    "x",
    fixed_scales=UNIT_RANGE,
    types=REAL,
    bounds=lambda node, x: (0, 1),
    evaluate=lambda node, x: np.exp(_log_softmax(x * node.beta)),
    version={F16: 4, I16: 3, I8: 2},
    **_LAST_AXIS,
)
describe(
    "LOG_SOFTMAX",
    "x",
    fixed_scales={I8: (16 / 256, 127)},
    evaluate=lambda node, x: _log_softmax(x),
    types=FLOAT | BYTES,
    version={I8: 2},
    **_LAST_AXIS,
)
describe(
    "L2_NORMALIZATION",
    "x",
    "L2NormOptions",
    fixed_scales=SIGNED_UNIT_RANGE,
    evaluate=_l2_normalize,
    types=FLOAT | BYTES,
    max_rank=4,
    version={I8: 2},
    **_LAST_AXIS,
)
describe(
    "LOCAL_RESPONSE_NORMALIZATION",
    "x",
    shape=same_as_input,
    reads=along_last_axis,
    rearrange=lambda node, new: keep_last_axes(node, new) if len(new) == 4 else None,
    nhwc_only=True,
)
