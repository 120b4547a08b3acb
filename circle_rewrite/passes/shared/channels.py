"""Builds the parts of layers: some channels of a constant, a bias of zeros, a long join."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from circle_rewrite.ir import (
    Array,
    Bounds,
    DType,
    Node,
    Padding,
    Quantization,
    Value,
    marked,
    product,
)
from circle_rewrite.ops import Emitter, stored_constant
from circle_rewrite.passes.shared.values import numbers_of, one_scale, reshaped
from circle_rewrite.rewrite import Builder, known_shape, refuse, require, static_shape
from circle_rewrite.targets.checks.micro_kernels import MOST_CONCATENATED

_WORTH_ITS_STATE = 768


def channels_of(b: Emitter, value: Value, axis: int, channels: Sequence[int] | Array) -> Value:
    """These channels of a constant, with their own scales, and stored as the constant is."""
    if not (stored := stored_constant(value)) or stored.sparsity or stored.dtype.bits < 8:
        refuse(f"{value.name!r} is not a plain constant")
    scales = stored.quantization
    if scales and not scales.per_tensor:
        require(not scales.scheme, f"{value.name!r} is quantized in blocks")
        if stored.rank == 1 or scales.axis == axis:
            scales = replace(scales.of_channels(np.asarray(channels)), axis=axis)
    part = b.constant(np.take(numbers_of(stored), channels, axis), stored.dtype, scales)
    return part if stored is value else b.Dequantize(part)


def bias_for(x: Value, kernel: Value, numbers: Array) -> Value:
    """A bias of these stored numbers, with the type and scales that kernels expect."""
    if not (x.quantization and kernel.quantization):
        return Value.constant(np.asarray(numbers, np.float32))
    scales = np.multiply(kernel.quantization.scales, one_scale(x).scale)
    dtype = np.int64 if x.dtype is DType.INT16 else np.int32
    return Value.constant(np.asarray(numbers, dtype), Quantization.of(scales))


def zero_bias(x: Value, kernel: Value, count: int) -> Value:
    return bias_for(x, kernel, np.zeros(count))


def result_options(layer: Node) -> dict[str, Any]:
    """What a layer of another kind needs to give this one's result."""
    return {"activation": layer.activation, "quantization": layer.output.quantization}


def window_options(layer: Node) -> dict[str, Any]:
    return {name: layer.options[name] for name in layer.op.neutral} | result_options(layer)


def as_convolution(
    b: Builder, layer: Node, source: Quantization | None, scales: Quantization | None
) -> Value:
    """A dense layer as a 1x1 convolution on a pixel for each row, with these scales for both."""
    units, depth = static_shape(layer.filter)
    shape = (1, 1, product(known_shape(layer.x)) // depth, depth)
    pixels = b.Reshape(layer.x, marked(shape), quantization=source)
    kernel = Value("", layer.filter.dtype, (units, 1, 1, depth), scales, layer.filter.buffer)
    bias = layer.bias or zero_bias(pixels, kernel, units)
    y = b.Conv2D(pixels, kernel, bias, padding=Padding.VALID, **result_options(layer))
    return reshaped(b, y)


def box_of(b: Emitter, x: Value, box: Sequence[range], fast: bool = True) -> Value:
    """These positions along each axis. The `fast` form costs the runtime more state."""
    if copies_by_rows(shape := tuple(map(len, box))) and fast:
        return b.subscript(x, box)
    return b.Slice(x, [span.start for span in box], shape)


def copies_by_rows(shape: Sequence[int]) -> bool:
    """TFLite Micro's STRIDED_SLICE does, and SLICE goes by elements but keeps no state."""
    return len(shape) <= 4 and shape[-1] > 1 and math.prod(shape) >= _WORTH_ITS_STATE


def run_of(b: Emitter, x: Value, axis: int, span: range) -> Value:
    """These positions along one axis."""
    box = list(map(range, static_shape(x)))
    return x if span == box[axis] else box_of(b, x, [*box[:axis], span, *box[axis + 1 :]])


def concatenated(b: Emitter, parts: Sequence[Value], axis: int) -> Value:
    """As a tree, if there are more parts than TFLite Micro joins at once."""
    while len(parts) > 1:
        count = -(-len(parts) // MOST_CONCATENATED)
        edges = (len(parts) * i // count for i in range(count + 1))
        parts = [b.Concatenation(*parts[start:stop], axis=axis) for start, stop in pairwise(edges)]
    return parts[0]


def stored_bounds(value: Value, bounds: Bounds) -> list[int]:
    """The integers that a kernel clamps a quantized value to, for these real bounds."""
    return one_scale(value).quantize(np.array(bounds), value.dtype).tolist()


def clamped(b: Emitter, x: Value, low: int, high: int) -> Value:
    """A quantized value between two stored integers, by MAXIMUM and MINIMUM where they matter."""
    (lowest, highest), scale = x.dtype.limits, x.quantization
    if low > lowest:
        x = b.Maximum(x, b.constant(low, x.dtype, scale), quantization=scale)
    if high < highest:
        x = b.Minimum(x, b.constant(high, x.dtype, scale), quantization=scale)
    return x
