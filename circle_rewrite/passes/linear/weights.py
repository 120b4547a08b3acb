"""Reading and rewriting a layer's filter and bias, in the form that the file stores them."""

from dataclasses import replace
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Quantization, Value, is_static, unresized_shape
from circle_rewrite.ops import constant, stored_constant
from circle_rewrite.passes.shared.rounding import scales_exactly
from circle_rewrite.passes.shared.values import byte_count, numbers_of
from circle_rewrite.rewrite import Builder, known_shape, refuse, require, static_shape

_FLOAT32 = np.finfo(np.float32)
_FAINTEST_FILTER = 1e-30
"""Kernels flush subnormal numbers to zero, which weights this far above them do not feel."""
_CHEAP_TO_COPY = 4 << 20
_ROUNDED_AGAIN = "float16 weights would be rounded again; fold_dequantize makes them float32"


def output_channels(layer: Node) -> int:
    return static_shape(layer.filter)[layer.op.filter_axis]


def along(axis: int, rank: int, numbers: Array) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return numbers.reshape([-1] + [1] * (rank - axis - 1))


def require_plain_float(layer: Node) -> None:
    require(layer.x.dtype is layer.output.dtype is DType.FLOAT32, f"{layer} is not float32")
    require(not layer.options.get("weights_format"), f"{layer} has shuffled weights")
    require(not layer.options.get("quant_spec"), f"{layer} has a quantization recipe of its own")


def require_ungrouped(layer: Node) -> None:
    """Each row of the filter has to span the last axis of the input, no less and no more."""
    depth, channels = static_shape(layer.filter)[-1:], known_shape(layer.x)[-1:]
    require(unresized_shape(channels) == depth, f"{layer} reads the channels in groups")
    is_checked = channels == depth or layer.options.get("keep_num_dims")
    require(is_checked, f"{layer} would read more channels in groups; see --fixed-shapes")


def is_pointwise(layer: Node) -> bool:
    """Whether it multiplies the channels at each position by one matrix."""
    if layer.kind != "CONV_2D":
        return layer.kind == "FULLY_CONNECTED"
    return (*static_shape(layer.filter)[1:3], layer.stride_h, layer.stride_w) == (1, 1, 1, 1)


def dense_storage(value: Value) -> Value:
    """The dense constant that `value` is, or is dequantized from."""
    stored = stored_constant(value)
    if not (stored and is_static(stored.shape) and 0 not in stored.shape and stored.buffer):
        refuse(f"{value.name!r} is not a constant")
    require(not stored.sparsity, f"{stored.name!r} is sparse")
    quantization = stored.quantization
    require(
        stored.dtype.has_numpy
        and stored.buffer.size >= byte_count(stored)
        and (not quantization or quantization.fits(stored.shape)),
        f"the constant {stored.name!r} cannot be read",
    )
    return stored


def own_numbers(value: Value) -> Array:
    """The stored numbers of weights that are to be replaced. Large shared ones stay unread."""
    stored = dense_storage(value)
    assert stored.buffer
    if stored.buffer.size * max(len(value.uses), len(stored.buffer.holders)) > _CHEAP_TO_COPY:
        others = (held for held in stored.buffer.holders if held is not stored and held.uses)
        is_shared = len(value.uses) > 1 or len(stored.uses) > 1 or any(others)
        require(not is_shared, f"{stored.name!r} is shared, so the file would grow")
    return numbers_of(stored)


def float_filter(layer: Node) -> Array:
    """A float32 filter that the rule is going to replace."""
    require_plain_float(layer)
    is_plain = layer.filter.is_constant and layer.filter.dtype is DType.FLOAT32
    require(is_plain, f"the filter of {layer} is not a float32 constant")
    return own_numbers(layer.filter)


def stored_like(
    b: Builder, value: Value, numbers: Array, quantization: Quantization | None = None
) -> Value:
    """Other numbers in the place of `value`: of the same stored type, and unpacked as it is."""
    stored = dense_storage(value)
    require(stored.dtype.bits >= 8, f"{stored.name!r} is packed as {stored.dtype}")
    with np.errstate(over="ignore"):
        narrowed = numbers.astype(stored.dtype.numpy, copy=False)
    if stored.dtype is DType.FLOAT16:
        require(np.array_equal(narrowed, numbers), _ROUNDED_AGAIN)
    return unpacked_like(b, value, Value.constant(narrowed, quantization))


def unpacked_like(b: Builder, value: Value, stored: Value) -> Value:
    return b.Dequantize(stored) if value.producer else stored


def finite(numbers: Any) -> Array:
    """As float32. An infinity among the weights would turn zeros in the data into NaN."""
    with np.errstate(over="ignore"):
        narrowed = np.asarray(numbers, np.float32)
    require(np.isfinite(narrowed).all(), "a weight would not be finite")
    return narrowed


def bias_of(layer: Node) -> Array:
    """A float layer's bias in float64, with zeros if it has none."""
    count = output_channels(layer)
    if layer.bias is None:
        return np.zeros(count)
    numbers = constant(layer.bias)
    if numbers is None or numbers.dtype != np.float32 or numbers.size != count:
        refuse(f"the bias of {layer} is not a float32 constant")
    return numbers.ravel().astype(np.float64)


def new_bias(b: Builder, layer: Node, numbers: Array) -> Value | None:
    """The operand for this bias: the layer's own, or none, if that says the same."""
    return layer.bias if np.array_equal(numbers, bias_of(layer)) else b.constant(finite(numbers))


def scaled_filter(b: Builder, layer: Node, factors: Array) -> Value:
    """The filter times factors that broadcast against it."""
    value: Value = layer.filter
    if (factors == 1).all():
        return value
    if dense_storage(value).quantization:
        return _rescaled(b, value, factors)
    if dense_storage(value).dtype is DType.FLOAT16:
        require(scales_exactly(factors[factors != 0]), _ROUNDED_AGAIN)
    numbers = own_numbers(value)
    require(numbers.dtype.kind == "f", f"{value.name!r} has no quantization")
    with np.errstate(all="ignore"):
        scaled = finite(numbers * factors.astype(np.float32))
    largest = max(scaled.max(), -scaled.min())
    require(largest >= _FAINTEST_FILTER or not factors.any(), "the weights would underflow")
    return stored_like(b, value, scaled)


def _rescaled(b: Builder, value: Value, factors: Array) -> Value:
    """Quantized weights take factors in their scales, and signs in their integers."""
    stored = dense_storage(value)
    quantization, rank = stored.quantization, len(static_shape(stored))
    assert quantization
    if (factors == factors.flat[0]).all():
        factors = factors.ravel()[:1]
    else:
        # One scale and a scale per channel select kernels that round the data differently.
        fitting = along(quantization.axis, rank, np.array(quantization.scales)).shape
        require(factors.shape == fitting, f"{stored.name!r} has no scale for each of the factors")
    scales = finite(np.array(quantization.scales) * np.abs(factors).ravel())
    require(scales.min() >= _FLOAT32.tiny, "a quantization scale would be zero")
    rescaled = replace(quantization, scales=tuple(scales.tolist()), minimum=None, maximum=None)
    if factors.min() > 0:
        same = Value("", stored.dtype, stored.shape, rescaled, stored.buffer)
        return unpacked_like(b, value, same)
    is_symmetric = stored.dtype is DType.INT8 and not any(quantization.zero_points)
    has_negatives = is_symmetric and own_numbers(value).min() > -128
    require(has_negatives, "the quantized weights cannot change sign")
    return stored_like(b, value, own_numbers(value) * np.sign(factors).astype(np.int8), rescaled)
