"""Computing with constants."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from circle_rewrite.ir import Activation, Array, DType, Node, Value, is_static
from circle_rewrite.limits import MAX_FOLDED_BYTES
from circle_rewrite.ops.elementwise import CLAMPS, clamp
from circle_rewrite.ops.shapes import NotInferable

_UNPACKING = ("DEQUANTIZE", "DENSIFY")


def evaluate(node: Node, arrays: Sequence[Array | None]) -> list[Array] | None:
    """The node's results for these operands, or None where the description cannot say.

    Quantization is not applied: on quantized tensors this is only right for `moves_data`.
    """
    activation = node.options.get("activation", 0)
    if not node.op.evaluate or not 0 <= activation <= Activation.RELU6:
        return None
    try:
        with np.errstate(all="ignore"):
            found = node.op.evaluate(node, *arrays)
            results = [np.asarray(r) for r in (found if isinstance(found, list) else [found])]
            if (name := Activation(activation).name) in CLAMPS:
                results = [np.asarray(clamp(result, name), result.dtype) for result in results]
            if any(array is not None and array.dtype == object for array in arrays):
                return results
            return [
                np.asarray(r, v.dtype.numpy) for r, v in zip(results, node.outputs, strict=True)
            ]
    except (NotInferable, ValueError, IndexError, TypeError, ArithmeticError):
        return None  # The kernel rejects these operands too, and that is left for it to report.


def stored_constant(value: Value | None) -> Value | None:
    """The constant that a value is, or is unpacked from by DEQUANTIZE and DENSIFY."""
    for _ in range(len(_UNPACKING) + 1):
        if value is None or value.is_constant:
            return value
        producer = value.producer
        if not producer or producer.op.name not in _UNPACKING or producer.has_effects:
            return None
        value = producer.inputs[0]
    return None


def constant(value: Value | None) -> Array | None:
    """A constant's numbers as its users get them: through DEQUANTIZE and DENSIFY, if any.

    A quantized constant that is used directly stays integer; `real_constant` decodes that too.
    """
    if value is None or not stored_constant(value):
        return None
    if value.producer is None:
        return value.array
    packed: Value = value.producer.x
    if value.producer.kind == "DENSIFY":
        return densify(packed)
    numbers = real_constant(packed)
    return None if numbers is None or numbers.dtype.kind != "f" else numbers.astype(np.float32)


def real_constant(value: Value | None) -> Array | None:
    """The real numbers that a constant stands for."""
    numbers = constant(value)
    if numbers is None or not value or not (quantization := value.quantization):
        return numbers
    return quantization.dequantize(numbers) if quantization.fits(numbers.shape) else None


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
            children, index = (
                np.diff(_index(level["array_segments"])),
                _index(level["array_indices"]),
            )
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
