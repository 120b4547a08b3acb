"""The multipliers and limits of quantized results, as TFLite Micro prepares them."""

import math
from typing import Any

import numpy as np

from circle_rewrite.codegen.layers import Limits, Requantization
from circle_rewrite.codegen.lowering.context import refuse, require
from circle_rewrite.ir import Activation, Array, DType, Quantization, Value
from circle_rewrite.ops.fixed_point import quantize_multiplier
from circle_rewrite.ops.functions import ACTIVATION_BOUNDS

LARGEST_FLOAT = float(np.finfo(np.float32).max)


def quantization_of(value: Value) -> Quantization:
    found = value.quantization
    if not (found and found.per_tensor and 0 < found.scale < math.inf):
        refuse(f"{value.name!r} needs one positive scale")
    low, high = type_limits(value.dtype)
    require(low <= found.zero_point <= high, f"the zero point of {value.name!r} is out of range")
    return found


def scale(value: Value) -> float:
    return quantization_of(value).scale


def zero(value: Value) -> int:
    return 0 if value.dtype.is_float else quantization_of(value).zero_point


def channel_scales(weights: Value, axis: int, count: int) -> Array:
    found = weights.quantization
    if not found or found.scheme or len(found.scales) not in (1, count):
        refuse("its weights need one scale, or one for each channel")
    require(found.per_tensor or found.axis == axis, "its weights have scales along another axis")
    require(all(0 <= each < math.inf for each in found.scales), "a weight scale is not usable")
    return np.broadcast_to(found.scales, count)


def type_limits(dtype: DType) -> Limits:
    if dtype.is_integer:
        return int(np.iinfo(dtype.numpy).min), int(np.iinfo(dtype.numpy).max)
    return (0, 1) if dtype is DType.BOOL else (-math.inf, math.inf)


def limits(result: Value, activation: int | None = None) -> Limits:
    """Kernels ignore the activations that are no clamp. Even with none, they make floats finite."""
    if activation is None:
        return type_limits(result.dtype)
    low, high = ACTIVATION_BOUNDS.get(activation, ACTIVATION_BOUNDS[Activation.NONE])
    if result.dtype.is_float:
        return max(low, -LARGEST_FLOAT), min(high, LARGEST_FLOAT)
    least, greatest = type_limits(result.dtype)
    if (low, high) == (-math.inf, math.inf):
        return least, greatest
    if not result.quantization:
        return max(least, int(low)), int(min(greatest, high))
    return tuple(quantization_of(result).quantize(np.array([low, high]), result.dtype).tolist())


def requantization(factor: Any, zero_point: int = 0, is_wide: bool = False) -> Requantization:
    require(np.isfinite(factor).all(), "its scales overflow")
    multipliers, shifts = quantize_multiplier(factor)
    require(shifts.max() <= (14 if is_wide else 31), "its result has far too fine a scale")
    return Requantization(multipliers, shifts, zero_point, is_wide)


def require_types(values: list[Value], *allowed: DType) -> None:
    types = [value.dtype for value in values]
    listed = ", ".join(map(str, dict.fromkeys(types)))
    require(len(set(types)) == 1 and types[0] in allowed, f"there is no kernel for {listed}")
    for value in values:
        if value.dtype is DType.INT16 and value.quantization:
            require(not any(value.quantization.zero_points), "int16 has to have the zero point 0")
