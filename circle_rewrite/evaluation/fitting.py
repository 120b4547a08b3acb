"""Fits arrays to a model's inputs: their shapes and their types."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Array, DType, Value, hint


class Layout(NamedTuple):
    """How an array holds samples for an input."""

    length: int
    shape: tuple[int, ...]
    """Of one sample."""
    to_planar: bool = False
    """It has its channels last, and the input has them first."""


def layout_of(shape: tuple[int, ...], value: Value) -> Layout | None:
    """One sample or a stack of them. Axes of size 1 may be missing, and a flat input takes any."""
    if value.shape is None:
        return Layout(1, shape)
    whole, stack = [(1, shape)], [(shape[0], shape[1:])] if shape and shape[0] else []
    batched = [(count, (1, *each)) for count, each in stack]
    # A dynamic batch takes the whole stack too, but that is many samples.
    exact = [*stack, *batched, *whole] if len(shape) > 1 else [*whole, *stack, *batched]
    for count, each in (*exact, (1, (1, *shape))):
        if _fits(each, value):
            return Layout(count, each)
    stored = tuple(map(hint, value.shape))
    for count, each in (*stack, *whole):
        is_flat = len(_squeezed(stored)) == 1 and math.prod(each) == math.prod(stored)
        if _squeezed(each) == _squeezed(stored) or is_flat:
            return Layout(count, stored)
        if len(stored) == 4 and stored[:2] == (1, 3) and _squeezed(each) == (*stored[2:], 3):
            return Layout(count, (1, *stored[2:], 3), to_planar=True)
    return None


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _fits(shape: tuple[int, ...], value: Value) -> bool:
    dims = value.shape or ()
    pairs = zip(shape, dims, strict=False)
    return len(shape) == len(dims) and all(
        size == dim or not isinstance(dim, int) for size, dim in pairs
    )


def shaped_for(place: Path, array: Array, value: Value) -> Array:
    """One sample, for the input of another model than the one that it was read for."""
    if value.shape is None or _fits(array.shape, value):
        return array
    layout = layout_of(array.shape, value)
    if not layout or layout.length != 1:
        raise misfit(place, array.shape, value)
    return arranged(array, layout)


def arranged(sample: Array, layout: Layout) -> Array:
    sample = sample.reshape(layout.shape)
    return sample.transpose(0, 3, 1, 2) if layout.to_planar else sample


def misfit(place: Path, shape: tuple[int, ...], value: Value) -> UsageError:
    return UsageError(
        f"{place}: an array of shape {list(shape)} does not fit "
        f"the input {value.name!r} of shape {list(value.shape or ())}"
    )


def stored_for(place: Path, array: Array, value: Value) -> Array:
    """Real numbers are quantized for a quantized input. Integers are taken as they are."""
    dtype, kind = value.dtype, array.dtype.kind
    if dtype is DType.STRING and kind in "SU":
        return np.char.encode(array) if kind == "U" else array
    if kind == "f" and has_scale(value):
        assert value.quantization
        return value.quantization.quantize(array, dtype)
    if dtype.has_numpy and kind in "fiubc":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype.numpy, order="C")
        if dtype.numpy.kind in "fc" or np.array_equal(converted, array):
            return converted
    advice = "; if they are pixels, give --pixel-range" * (kind in "iu" and has_scale(value))
    raise UsageError(
        f"{place}: these {array.dtype} values do not fit the {dtype} input {value.name!r}{advice}"
    )


def has_scale(value: Value) -> bool:
    scale = value.quantization
    return bool(value.dtype.is_integer and scale and scale.per_tensor and scale.scale > 0)


def real_numbers(array: Array, value: Value) -> Array:
    """What a tensor's stored numbers stand for."""
    if value.quantization and has_scale(value) and array.dtype.kind in "iu":
        return value.quantization.dequantize(array)
    return array
