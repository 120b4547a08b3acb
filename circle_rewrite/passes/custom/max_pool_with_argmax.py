"""Replaces TensorFlow's MaxPoolWithArgmax by MAX_POOL_2D, and ARG_MAX for the positions."""

from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Value
from circle_rewrite.ops.registry import INTEGERS
from circle_rewrite.passes.custom.attributes import attributes, pool_options, tensorflow
from circle_rewrite.passes.custom.to_builtin import resolve_tensorflow_operators
from circle_rewrite.passes.shared.values import require_float
from circle_rewrite.rewrite import Builder, Pass, Var, require, static_shape
from circle_rewrite.support.limits import MAX_FOLDED_BYTES

resolve_customop_max_pool_with_argmax = Pass(
    "resolve_customop_max_pool_with_argmax",
    "TensorFlow's MaxPoolWithArgmax becomes MAX_POOL_2D, and ARG_MAX over its windows.",
    grows_file=True,
    notes_refusals=True,
)

_DEFAULTS = {"ksize": [], "strides": [], "padding": "", "include_batch_in_index": False}
_POOL = tensorflow("MaxPoolWithArgmax")(Var("x")).node("pool")


@resolve_tensorflow_operators.rule(_POOL)
def max_pool_with_unused_argmax(b: Builder, pool: Node, x: Value) -> list[Value | None]:
    """MaxPoolWithArgmax(x) → max_pool(x), if nothing reads the positions"""
    values = _max_pool(b, pool, x, attributes(pool, _DEFAULTS))
    is_read = pool.outputs[1].uses or pool.outputs[1].is_output
    adder = resolve_customop_max_pool_with_argmax.name
    require(not is_read, f"its positions need tables; {adder} adds them")
    return [values, None]


@resolve_customop_max_pool_with_argmax.rule(_POOL)
def max_pool_with_argmax(b: Builder, pool: Node, x: Value) -> list[Value]:
    """MaxPoolWithArgmax(x) → max_pool(x), and the positions that arg_max finds in its windows"""
    settings = attributes(pool, _DEFAULTS)
    values = _max_pool(b, pool, x, settings)
    (batch, height, width, channels), shape = static_shape(x), static_shape(values)
    area = settings["ksize"][1] * settings["ksize"][2]
    require(0 < 4 * shape[1] * shape[2] * area <= MAX_FOLDED_BYTES, "it has too many windows")
    require(0 < batch * height * width * channels < 2**31, "its positions do not fit int32")

    rows, columns = (_taps(settings, axis, x, values) for axis in (1, 2))
    pixels = (rows[:, None, :, None] * width + columns[None, :, None, :]).reshape(-1, area)
    windows = b.Gather(b.Reshape(x, [batch, height * width, channels]), pixels, axis=1)
    tap = b.Add(b.ArgMax(windows, 2, dtype=DType.INT32), np.arange(0, pixels.size, area)[:, None])
    offsets = np.arange(channels)
    if settings["include_batch_in_index"]:
        offsets = offsets + np.arange(batch)[:, None, None] * height * width * channels
    pixel = b.Gather(b.constant(pixels.ravel() * channels), tap)
    positions = b.Reshape(b.Add(pixel, offsets), shape)

    dtype = pool.outputs[1].dtype
    require(dtype in INTEGERS, f"its positions are {dtype}")
    return [values, positions if dtype is DType.INT32 else b.Cast(positions, dtype=dtype)]


def _max_pool(b: Builder, pool: Node, x: Value, settings: dict[str, Any]) -> Value:
    require(len(pool.outputs) == 2, "it does not have two results")
    require_float(x)
    return b.MaxPool2D(x, **pool_options(settings, 4, 1, 2))


def _taps(settings: dict[str, Any], axis: int, x: Value, pooled: Value) -> Array:
    """Where each window reads along an axis. Beyond the edge it reads the edge again."""
    length, count = static_shape(x)[axis], static_shape(pooled)[axis]
    size, stride = settings["ksize"][axis], settings["strides"][axis]
    before = max((count - 1) * stride + size - length, 0) // 2
    return np.clip(np.arange(count)[:, None] * stride + np.arange(size) - before, 0, length - 1)
