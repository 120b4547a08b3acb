"""Questions about a value. Those that must have an answer refuse the rewrite if there is none."""

import math
from collections.abc import Callable

import numpy as np

from circle_rewrite.ir import (
    Array,
    DType,
    Node,
    Quantization,
    Shape,
    Value,
    is_static,
    marked,
    unresized_shape,
)
from circle_rewrite.ops import Emitter, constant, real_constant, stored_constant
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.ops.registry import QUANTIZED
from circle_rewrite.ops.shapes import numbers
from circle_rewrite.rewrite import Builder, known_shape, refuse, require, static_shape

DELEGATED_TYPES = (DType.FLOAT32, DType.INT8, DType.UINT8)
"""What XNNPACK computes. An operator that it lacks cuts its part of the graph in two."""
_TINY_ELEMENTS = 256
_MOST_COPIES_OF_A_SCALAR = 4096


def sole_user(value: Value) -> Node | None:
    """The one node that needs this value, if it may be rewritten."""
    if len(value.uses) != 1 or value.is_output:
        return None
    ((user, _),) = value.uses
    return None if user.has_effects else user


def is_tiny(value: Value) -> bool:
    """Whether calling a kernel costs about as much as going through these elements."""
    shape = value.shape and unresized_shape(value.shape)
    return is_static(shape) and math.prod(shape) <= _TINY_ELEMENTS


def byte_count(value: Value) -> int:
    return value.dtype.bytes_for(math.prod(static_shape(value)))


def static_size(value: Value, axis: int) -> int:
    shape = known_shape(value)
    if not (shape and isinstance(size := shape[axis], int)):
        refuse(f"the size of {value.name!r} along axis {axis} is only known at run time")
    return size


def require_float(value: Value) -> None:
    require(value.dtype is DType.FLOAT32, f"it is {value.dtype}, not float32")


def one_scale(value: Value) -> Quantization:
    """The quantization of an int8, uint8 or int16 value that has one scale and zero point."""
    quantization = value.quantization
    if not (quantization and quantization.per_tensor and 0 < quantization.scale < math.inf):
        refuse(f"{value.name!r} does not have one scale")
    require(value.dtype in QUANTIZED, f"{value.name!r} is {value.dtype}")
    return quantization


def numbers_of(value: Value) -> Array:
    """A constant's numbers as its users get them."""
    return _readable(value, constant(value))


def real_numbers_of(value: Value) -> Array:
    """The same, with a quantized constant decoded."""
    return _readable(value, real_constant(value))


def _readable(value: Value, numbers: Array | None) -> Array:
    if numbers is None:
        refuse(f"{value.name!r} is not a constant that can be read")
    return numbers


def scalar(value: Value) -> float | None:
    """The one real number that a constant consists of. Large constants are not read."""
    if not (stored_constant(value) and is_static(value.shape)):
        return None
    if not 0 < math.prod(value.shape) <= _MOST_COPIES_OF_A_SCALAR:
        return None
    array = real_constant(value)
    if array is None or array.dtype.kind != "f" or (array != array.flat[0]).any():
        return None
    return float(array.flat[0])


def scalar_of(value: Value) -> float:
    """As `scalar`, but refuses the rewrite if there is no such number."""
    if (number := scalar(value)) is None:
        refuse(f"{value.name!r} is not a single number")
    return number


def reduced_axes(reduction: Node) -> list[int]:
    require(known_shape(reduction.x), "the input is a scalar")
    return named_axes(reduction)


def pad_amounts(pad: Node) -> Array:
    """One (before, after) row for each axis."""
    return np.reshape(numbers(pad.paddings), (-1, 2))


def with_operand(node: Node, old: Value, new: Value) -> list[Value | None]:
    """The node's inputs, with `new` wherever it has `old`."""
    return [new if value is old else value for value in node.inputs]


def with_data(node: Node, convert: Callable[[Value], Value]) -> list[Value | None]:
    """The node's operands, with all but its axes, sizes and indices converted."""
    indices = node.op.index_positions
    return [convert(v) if v and i not in indices else v for i, v in enumerate(node.inputs)]


def at_rank(shape: Shape, rank: int) -> Shape:
    """With the leading axes of size 1 that broadcasting would add."""
    return (1,) * (rank - len(shape)) + shape


def reshaped(b: Builder, x: Value, shape: Shape | None = None) -> Value:
    """`x` in a shape that holds as many elements, by default that of the value being replaced."""
    return in_shape(b, x, known_shape(b.result) if shape is None else shape)


def in_shape(b: Emitter, x: Value, shape: Shape) -> Value:
    if x.shape != shape:
        x = b.reshape(x, shape)
        x.shape = shape  # The counts are equal, so the -1 stands for this size.
    return x


def with_unit_axis(b: Builder, x: Value, shape: Shape) -> Value:
    """`x` in a shape that may have one more axis, of size 1, however many sizes are unknown."""
    if marked(shape).count(-1) > 1:
        for axis, size in enumerate(shape):
            if size == 1 and (*shape[:axis], *shape[axis + 1 :]) == x.shape:
                return b.ExpandDims(x, axis)
    return b.reshape(x, shape)
