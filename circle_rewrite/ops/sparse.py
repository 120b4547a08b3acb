"""Unpacking sparse constants."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Value, is_static
from circle_rewrite.support.limits import MAX_FOLDED_BYTES


def densify(value: Value) -> Array | None:
    """A sparse constant's elements, with zeros where nothing is stored."""
    shape, dtype, sparsity = value.shape, value.dtype, value.sparsity
    if not (sparsity and value.buffer and is_static(shape) and dtype.has_numpy and dtype.bits >= 8):
        return None
    if DType.FLOAT32.bytes_for(math.prod(shape)) > MAX_FOLDED_BYTES:
        return None
    dense = np.zeros(shape, dtype.numpy)
    try:
        stored = np.frombuffer(value.buffer.view, dtype.numpy)
        dense[_sparse_coordinates(sparsity, shape)] = stored
    except (ValueError, IndexError, TypeError):
        return None  # The index does not fit the tensor.
    return dense


def _sparse_coordinates(sparsity: Mapping[str, Any], shape: tuple[int, ...]) -> tuple[Array, ...]:
    """Where each stored element belongs. Levels are walked outermost first."""
    levels: list[Array] = []
    count = 1
    for level in sparsity["dim_metadata"]:
        if level["array_segments"] is None:
            if not 0 <= count * level["dense_size"] <= math.prod(shape):
                raise ValueError("a dense level is larger than the tensor")
            children = np.full(count, level["dense_size"])
            index = np.tile(np.arange(level["dense_size"]), count)
        else:
            children = np.diff(_index(level["array_segments"]))
            index = _index(level["array_indices"])
            if children.sum() != len(index):
                raise ValueError("segments and indices disagree")
        levels = [*(np.repeat(outer, children) for outer in levels), index]
        count = len(index)
    order = sparsity["traversal_order"]
    coordinates = dict(zip(order, levels, strict=True))
    for block, axis in enumerate(sparsity["block_map"] or (), start=len(shape)):
        size = sparsity["dim_metadata"][order.index(block)]["dense_size"]
        coordinates[axis] = coordinates[axis] * size + coordinates[block]
    return tuple(coordinates[axis] for axis in range(len(shape)))


def _index(vector: tuple[str, Mapping[str, Any]]) -> Array:
    values = vector[1]["values"]
    return np.array(values if isinstance(values, tuple) else list(values.view), np.int64)
