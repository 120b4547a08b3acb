"""The least and the greatest number that each channel of a tensor can hold, on any runtime.

A range is an array of [2, channels] stored numbers. Channels are the last axis.
"""

import math
from itertools import product

import numpy as np

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.ir import Activation, Array, DType, Graph, Node, Padding, Value, is_static
from circle_rewrite.ops import constant, stored_constant
from circle_rewrite.ops.axes import keeps_last_axis
from circle_rewrite.ops.fixed_point import rescale
from circle_rewrite.ops.functions import CLAMPS
from circle_rewrite.ops.registry import BYTES

_MOST_WEIGHTS = 1 << 21
"""Larger filters stay on the disk."""
_RESCALING = ("ADD", "LEAKY_RELU", "MUL", "QUANTIZE", "RELU", "SUB")
_KEEPING_THE_RANGE = (
    "AVERAGE_POOL_2D", "CONCATENATION", "MAX_POOL_2D", "MEAN", "PAD", "RELU6", "RESHAPE",
    "RESIZE_NEAREST_NEIGHBOR",
)  # fmt: skip
_ROUNDING = 0.76
"""Rounding twice is off by 3/4 of a step at most."""
_FLOAT_ROUNDING = 0.501


class ChannelRanges(dict[Value, Array]):
    """Of a value that nothing is known about, the range is that of its type."""

    def __init__(self, graph: Graph) -> None:
        with np.errstate(all="ignore"):
            for node in graph:
                if (found := self._of_result(node)) is not None:
                    self[node.output] = np.clip(found, *_limits(node))

    def __missing__(self, value: Value) -> Array:
        count = channel_count(value) or 1
        is_small = value.is_constant and set((value.shape or ())[:-1]) <= {1}
        if is_small and (numbers := value.array) is not None and np.isfinite(numbers).all():
            return np.tile(numbers.ravel().astype(np.float64), (2, 1))
        return np.repeat(_type_range(value)[:, None], count, 1)

    def _of_result(self, node: Node) -> Array | None:
        if node.pinned or len(node.outputs) != 1 or not _is_plain(node.output):
            return None
        if is_plain_layer(node):
            return self._of_layer(node)
        if node.kind not in (*_RESCALING, *_KEEPING_THE_RANGE):
            return None
        activation = node.options.get("activation")
        if not channel_count(node.output) or (activation and not node.op.elementwise):
            return None
        if not all(_is_plain(v) and v.dtype is node.output.dtype for v in node.data):
            return None
        return self._rescaled(node) if node.kind in _RESCALING else self._kept(node)

    def _of_layer(self, layer: Node) -> Array | None:
        given = self[layer.x] - layer.x.zero_point
        if may_pad(layer):
            given = np.array([np.minimum(given[0], 0), np.maximum(given[1], 0)])
        weights = centred_filter(layer)
        if layer.op.depthwise:
            given = np.repeat(given, len(weights) // given.shape[1], 1)[..., None]
        else:
            given = np.tile(given, weights.shape[2] // given.shape[1])[:, None]
        sums = _weighted(np.maximum(weights, 0), given)
        sums += _weighted(np.minimum(weights, 0), given[::-1])
        sums += 0 if layer.bias is None else constant(layer.bias)
        if not (quantization := layer.output.quantization):
            return np.where(np.isnan(sums), [[-math.inf], [math.inf]], sums)
        multipliers = np.multiply(
            (layer.filter.quantization or quantization).scales, _scale(layer.x)
        )
        multipliers /= quantization.scale
        try:
            twice = rescale(sums.astype(np.int64), multipliers)
        except OverflowError:
            return None
        low, high = _integers_near(sums * multipliers, _FLOAT_ROUNDING)
        return (
            np.array([np.minimum(low, twice[0]), np.maximum(high, twice[1])])
            + layer.output.zero_point
        )

    def _rescaled(self, node: Node) -> Array | None:
        """These are monotonic in each operand on either side of zero."""
        if any(channel_count(v) not in (0, 1, channel_count(node.output)) for v in node.data):
            return None  # Beside an operand of unknown rank, the result has the file's shape.
        reals = [(self[value] - value.zero_point) * _scale(value) for value in node.data]
        points = ((low, np.clip(0, low, high), high) for low, high in reals)
        compute = node.op.evaluate or (lambda node, x: x)
        results = np.array([compute(node, *corner) for corner in product(*points)])
        results = np.broadcast_to(results, (len(results), channel_count(node.output)))
        found = np.array([results.min(0), results.max(0)]) / _scale(node.output)
        if not node.output.quantization:
            return np.where(np.isnan(found), [[-math.inf], [math.inf]], found)
        if max(map(_scale, node.data)) > 64 * _scale(node.output) or np.abs(found).max() > 2**14:
            return None  # Kernels lose precision or wrap around here.
        return _integers_near(found, _ROUNDING) + node.output.zero_point

    def _kept(self, node: Node) -> Array | None:
        result, count = node.output, channel_count(node.output)
        if any((_scale(v), v.zero_point) != (_scale(result), result.zero_point) for v in node.data):
            return None
        found = np.concatenate([self[value] for value in node.data], 1)
        if not keeps_channels(node):
            return None
        found = np.tile(found, count // found.shape[1])
        if node.kind == "PAD":
            zero = result.zero_point
            return np.array([np.minimum(found[0], zero), np.maximum(found[1], zero)])
        return found


def _weighted(weights: Array, bounds: Array) -> Array:
    """The sums for each result, with weights of one sign. NaN where there is no bound."""
    columns, is_finite = weights.sum(1, np.float64), np.isfinite(bounds)
    sums: Array = np.einsum("rc,brc->br", columns, np.where(is_finite, bounds, 0))
    if not is_finite.all():  # A weight of zero also silences a channel that is unbounded.
        sums[((columns != 0) & ~is_finite).any(2)] = math.nan
    return sums


def keeps_channels(node: Node) -> bool:
    """Whether the result's channels are the operands', in order, perhaps over and over."""
    count, counts = channel_count(node.output), [channel_count(value) for value in node.data]
    if not (count and all(counts)):
        return False
    if node.kind == "CONCATENATION":
        return sum(counts) == count
    if node.kind == "RESHAPE":
        return count % counts[0] == 0
    return keeps_last_axis(node)


def channel_count(value: Value) -> int:
    """0 if it is not known."""
    return value.shape[-1] if value.shape and isinstance(value.shape[-1], int) else 0


def may_pad(layer: Node) -> bool:
    return layer.options.get("padding") == Padding.SAME and sizes(layer.filter)[1:3] != (1, 1)


def is_plain_layer(node: Node) -> bool:
    """A float or 8-bit layer with constant dense weights, whose channels are not in groups."""
    is_direct = node.op.is_layer and node.kind != "TRANSPOSE_CONV"
    if not is_direct or node.pinned or node.activation > Activation.RELU6:
        return False
    x, weights, stored = node.x, node.filter, stored_constant(node.filter)
    if node.options.get("weights_format") or node.options.get("quant_spec") or not stored:
        return False
    if not (is_static(shape := weights.shape) and 0 < math.prod(shape) <= _MOST_WEIGHTS):
        return False
    if not (
        _is_plain(x) and _is_plain(node.output) and x.dtype is weights.dtype is node.output.dtype
    ):
        return False
    count = channel_count(x)
    if not count or shape[-1] % count or (node.kind == "CONV_2D" and shape[-1] != count):
        return False
    if stored.array is None or stored.sparsity or stored.dtype.bits < 8:
        return False
    if node.bias:
        bias = constant(node.bias)
        if bias is None or bias.shape != (channel_count(node.output),):
            return False
    if not (quantization := stored.quantization):
        return x.dtype is DType.FLOAT32 and stored.dtype in (DType.FLOAT16, DType.FLOAT32)
    is_by_result = quantization.per_tensor or quantization.axis == node.op.filter_axis
    is_usable = all(0 < scale < math.inf for scale in quantization.scales)
    # Kernels disagree on whether int8 weights have a zero point.
    is_symmetric = stored.dtype is DType.UINT8 or not any(quantization.zero_points)
    return quantization.fits(shape) and is_by_result and is_usable and is_symmetric


def centred_filter(layer: Node) -> Array:
    """[results, taps, channels], without the zero point. A depthwise filter has one channel."""
    weights = constant(layer.filter)
    assert weights is not None
    weights = weights.T if layer.op.depthwise else weights
    weights = weights.reshape(len(weights), -1, 1 if layer.op.depthwise else weights.shape[-1])
    if not (quantization := layer.filter.quantization):
        return weights
    return weights - np.reshape(quantization.zero_points or 0, (-1, 1, 1)).astype(np.int16)


def _is_plain(value: Value) -> bool:
    if channel_count(value) > _MOST_WEIGHTS:  # No layer that is read has so many.
        return False
    if not (quantization := value.quantization):
        return value.dtype is DType.FLOAT32
    return value.dtype in BYTES and quantization.per_tensor and 0 < quantization.scale < math.inf


def _scale(value: Value) -> float:
    return value.quantization.scale if value.quantization else 1


def _type_range(value: Value) -> Array:
    if value.dtype not in BYTES:
        return np.array([-math.inf, math.inf])
    limits = np.iinfo(value.dtype.numpy)
    return np.array([limits.min, limits.max], np.float64)


def _limits(node: Node) -> Array:
    """What the result's type and activation allow."""
    result, activation = node.output, node.options.get("activation", 0)
    name = Activation(activation).name if 0 < activation <= Activation.RELU6 else node.kind
    bounds = np.array(CLAMPS.get(name, (-math.inf, math.inf)))
    return result.quantization.quantize(bounds, result.dtype) if result.quantization else bounds


def _integers_near(bounds: Array, distance: float) -> Array:
    return np.array([np.ceil(bounds[0] - distance), np.floor(bounds[1] + distance)])
