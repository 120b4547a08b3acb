"""Operators that combine the elements along axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Inferred, Node, Perm, Permuted
from circle_rewrite.ops.registry import BYTES, FLOAT, NUMBERS, REAL, TYPE_CODES, describe
from circle_rewrite.ops.shapes import (
    NotInferable,
    axes_of,
    entries,
    inverse,
    only_axis,
    same_as_input,
    shape_of,
    without_axes,
)
from circle_rewrite.ops.versions import (
    BOOL,
    F16,
    I8,
    I16,
    I32,
    I64,
    INT8_IS_2,
    INT8_THEN_INT16,
    U8,
    versions,
)


def _reduced_shape(node: Node) -> Inferred:
    shape = shape_of(node.x)
    axes = axes_of(node.axes, len(shape)) if shape else []
    if node.keep_dims:
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))
    return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)


def _reduction_permuted(node: Node, perm: Perm) -> Permuted:
    axes = axes_of(node.axes, len(perm))
    moved = sorted(inverse(perm)[axis] for axis in axes)
    return Permuted({"axes": moved}, perm if node.keep_dims else without_axes(perm, axes))


def _reduction(name: str, function: Callable[..., Any], **traits: Any) -> None:
    def evaluate(node: Node, x: Array, _: Array) -> Any:
        axes = tuple(axes_of(node.axes, x.ndim)) if x.ndim else ()
        return function(x, axis=axes, keepdims=node.keep_dims)

    traits.setdefault("types", NUMBERS)
    describe(
        name,
        "x axes",
        "ReducerOptions",
        shape=_reduced_shape,
        evaluate=evaluate,
        permute=_reduction_permuted,
        **traits,
    )


def _mean(x: Array, **how: Any) -> Any:
    if x.dtype.kind != "f" or not x.size:
        raise NotInferable  # The kernel's integer rounding and empty mean are not modelled.
    return x.mean(dtype=np.float64, **how)


_reduction("MEAN", _mean, version=INT8_THEN_INT16)
_reduction("SUM", np.sum, version=INT8_IS_2, tracks_elements=True)
_reduction(
    "REDUCE_PROD",
    np.prod,
    types=NUMBERS - {U8},
    version=versions({I8: 2, I16: 2}),
    tracks_elements=True,
)
_reduction("REDUCE_MAX", np.max, version=INT8_THEN_INT16)
_reduction("REDUCE_MIN", np.min, version=INT8_THEN_INT16)
_reduction("REDUCE_ANY", np.any, types=frozenset({BOOL}))
_reduction("REDUCE_ALL", np.all, types=frozenset({BOOL}))


def _arg_shape(node: Node) -> Inferred:
    shape, axis = shape_of(node.x), only_axis(node)
    return shape[:axis] + shape[axis + 1 :]


def _arg_permuted(node: Node, perm: Perm) -> Permuted:
    axis = only_axis(node)
    return Permuted({"axis": inverse(perm)[axis]}, without_axes(perm, [axis]))


def _arg_reduction(name: str, table: str, function: Callable[..., Any]) -> None:
    describe(
        name,
        "x axis",
        table,
        shape=_arg_shape,
        permute=_arg_permuted,
        dtype=lambda node: I64 if node.output_type == TYPE_CODES["INT64"] else I32,
        implied_options=lambda node: {"output_type": TYPE_CODES[node.output.dtype.name]},
        evaluate=lambda node, x, _: function(x, only_axis(node)),
        types=FLOAT | BYTES | {I32, BOOL},
        version=versions({BOOL: 3, I8: 2}),
    )


_arg_reduction("ARG_MAX", "ArgMaxOptions", np.argmax)
_arg_reduction("ARG_MIN", "ArgMinOptions", np.argmin)


def _cumsum(node: Node, x: Array, _: Array) -> Array:
    axis = only_axis(node)
    total = np.cumsum(np.flip(x, axis) if node.reverse else x, axis, x.dtype)
    if node.exclusive:
        total = np.delete(np.insert(total, 0, 0, axis), -1, axis)
    return np.flip(total, axis) if node.reverse else total


describe(
    "CUMSUM",
    "x axis",
    "CumsumOptions",
    evaluate=_cumsum,
    shape=same_as_input,
    permute=lambda node, perm: Permuted({"axis": inverse(perm)[only_axis(node)]}, perm),
)
describe(
    "TOPK_V2",
    "x k",
    "TopKV2Options",
    shape=lambda node: [(*shape_of(node.x)[:-1], *entries(node.k))] * 2,
    dtype=lambda node: [value.dtype for value in node.outputs],
    version=versions({I16: 3, I8: 2}),
)
describe(
    "WHERE",
    "condition",
    "WhereOptions",
    shape=lambda node: (None, node.condition.rank),
    dtype=lambda node: I64,
    version=versions({BOOL: 1}, otherwise=2),
)
describe(
    "UNIQUE",
    "x",
    "UniqueOptions",
    shape=lambda node: [(None,), node.x.shape],
    dtype=lambda node: [value.dtype for value in node.outputs],
)


def _log_softmax(x: Array) -> Any:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _l2_normalize(node: Node, x: Array) -> Any:
    return x / np.maximum(np.sqrt(np.square(x).sum(-1, keepdims=True)), 1e-6)


def _keeps_last_axis(node: Node, perm: Perm) -> Permuted | None:
    return Permuted({}, perm) if perm[-1] == len(perm) - 1 else None


_LAST_AXIS: dict[str, Any] = {"shape": same_as_input, "permute": _keeps_last_axis}
describe(
    "SOFTMAX",
    "x",
    "SoftmaxOptions",
    types=REAL,
    evaluate=lambda node, x: np.exp(_log_softmax(x * node.beta)),
    version=versions({F16: 4, I16: 3, I8: 2}),
    **_LAST_AXIS,
)
describe(
    "LOG_SOFTMAX",
    "x",
    "LogSoftmaxOptions",
    evaluate=lambda node, x: _log_softmax(x),
    types=FLOAT | BYTES,
    version=INT8_IS_2,
    **_LAST_AXIS,
)
describe(
    "L2_NORMALIZATION",
    "x",
    "L2NormOptions",
    evaluate=_l2_normalize,
    types=FLOAT | BYTES,
    max_rank=4,
    version=INT8_IS_2,
    **_LAST_AXIS,
)
describe("LOCAL_RESPONSE_NORMALIZATION", "x", "LocalResponseNormalizationOptions", **_LAST_AXIS)
