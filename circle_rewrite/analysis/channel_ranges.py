"""The least and the greatest number that each channel of a tensor can hold, on any runtime.

A range is an array of [2, channels] stored numbers. Channels are the last axis.
"""

import math
from itertools import accumulate, pairwise, product, starmap
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.memory.sizes import elements, sizes
from circle_rewrite.analysis.tables import EVERY_INT8
from circle_rewrite.ir import (
    Activation,
    Array,
    DType,
    Graph,
    Node,
    Padding,
    Value,
    is_static,
    quantized_alike,
)
from circle_rewrite.ops import AXIS_SPLITS, SLICES, constant, stored_constant
from circle_rewrite.ops.axes import keeps_last_axis
from circle_rewrite.ops.fixed_point import rescale
from circle_rewrite.ops.functions import CLAMPS
from circle_rewrite.ops.micro_evaluation import evaluate_on_micro
from circle_rewrite.ops.registry import BYTES
from circle_rewrite.ops.shapes import NotInferable, only_axis
from circle_rewrite.ops.slicing import slice_of_each_axis

_MOST_WEIGHTS = 1 << 21
"""Larger filters stay on the disk."""
_RESCALING = ("ADD", "LEAKY_RELU", "MUL", "QUANTIZE", "RELU", "SUB")
_CURVES = ("HARD_SWISH", "LOGISTIC", "TANH")
"""On int8, a runtime has either TFLite Micro's fixed-point kernel or a table made in floats."""
_KEEPING_THE_RANGE = (
    "AVERAGE_POOL_2D", "CONCATENATION", "MAX_POOL_2D", "MEAN", "PAD", "RELU6", "RESHAPE",
    "RESIZE_NEAREST_NEIGHBOR",
)  # fmt: skip
_ROUNDING = 0.76
"""Rounding twice is off by 3/4 of a step at most."""
_FLOAT_ROUNDING = 0.501
_MULTIPLIER_ERROR = 1e-6
"""Some runtimes multiply the scales in float32, and others in float64."""
_EVERY_INT8 = np.tile(EVERY_INT8.astype(np.float64), (2, 1))


class _Table(NamedTuple):
    """The range of a value for each number of the int8 tensor that it is a function of.

    That keeps the two factors of x * LOGISTIC(x) in step, which their own ranges do not.
    """

    source: Value
    bounds: Array

    def over(self, given: Array) -> Array:
        first, last = given.astype(int) + 128
        is_reached = np.triu(np.ones((256, 256), bool))
        low = np.minimum.accumulate(np.where(is_reached, self.bounds[0], math.inf), 1)
        high = np.maximum.accumulate(np.where(is_reached, self.bounds[1], -math.inf), 1)
        return np.array([low[first, last], high[first, last]])


class ChannelRanges(dict[Value, Array]):
    """Of a value that nothing is known about, the range is that of its type."""

    def __init__(self, graph: Graph) -> None:
        self._tables: dict[Value, _Table] = {}
        with np.errstate(all="ignore"):
            for node in graph:
                if runs := channel_runs(node):
                    for result, run in zip(node.outputs, runs, strict=True):
                        self[result] = self[node.x][:, run]
                elif (found := self._of_result(node)) is not None:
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
        if node.kind not in (*_RESCALING, *_CURVES, *_KEEPING_THE_RANGE):
            return None
        activation = node.options.get("activation")
        if not channel_count(node.output) or (activation and not node.op.elementwise):
            return None
        if not all(_is_plain(v) and v.dtype is node.output.dtype for v in node.data):
            return None
        if node.kind in _KEEPING_THE_RANGE:
            return self._kept(node)
        if any(channel_count(v) not in (0, 1, channel_count(node.output)) for v in node.data):
            return None  # Beside an operand of unknown rank, the result has the file's shape.
        found: Array | None
        if table := _table_of_curve(node) if node.kind in _CURVES else self._next_table(node):
            self._tables[node.output] = table._replace(bounds=np.clip(table.bounds, *_limits(node)))
            found = table.over(self[table.source])
        elif (
            node.kind in _CURVES or (found := _rescaled(node, [self[v] for v in node.data])) is None
        ):
            return None
        return np.broadcast_to(found, (2, channel_count(node.output)))

    def _next_table(self, node: Node) -> _Table | None:
        """If it only reads tables of one source, that source, and single constants."""
        source = next((self._tables[v].source for v in node.data if v in self._tables), None)
        if source is None:
            return None
        given = []
        for value in node.data:
            if value is source:
                given.append(_EVERY_INT8)
            elif value in self._tables and self._tables[value].source is source:
                given.append(self._tables[value].bounds)
            elif value.is_constant and elements(value) == 1:
                given.append(self[value])
            else:
                return None
        bounds = _rescaled(node, given)
        return None if bounds is None else _Table(source, bounds)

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
        found = _requantized(sums, multipliers)
        return None if found is None else found + layer.output.zero_point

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


def _table_of_curve(node: Node) -> _Table | None:
    fixed = evaluate_on_micro(node, [EVERY_INT8]) if node.x.dtype is DType.INT8 else None
    if fixed is None or not node.op.evaluate:
        return None
    reals = np.array(node.op.evaluate(node, (_EVERY_INT8 - node.x.zero_point) * _scale(node.x)))
    low, high = _integers_near(reals / _scale(node.output), _FLOAT_ROUNDING)
    zero = node.output.zero_point
    return _Table(node.x, np.array([np.minimum(low + zero, fixed), np.maximum(high + zero, fixed)]))


def _rescaled(node: Node, given: list[Array]) -> Array | None:
    """These are monotonic in each operand on either side of zero."""
    steps = [bounds - value.zero_point for value, bounds in zip(node.data, given, strict=True)]
    reals = [bounds * _scale(value) for value, bounds in zip(node.data, steps, strict=True)]
    found = _at_corners(node, reals) / _scale(node.output)
    if not node.output.quantization:
        return np.where(np.isnan(found), [[-math.inf], [math.inf]], found)
    if max(map(_scale, node.data)) > 64 * _scale(node.output) or np.abs(found).max() > 2**14:
        return None  # Kernels lose precision or wrap around here.
    if node.kind != "MUL":
        return _integers_near(found, _ROUNDING) + node.output.zero_point
    # The product is exact, so it is rounded as a layer's sum is.
    multiplier = math.prod(map(_scale, node.data)) / _scale(node.output)
    products, errors = _at_corners(node, steps), (-_MULTIPLIER_ERROR, _MULTIPLIER_ERROR)
    less, more = (_requantized(products, np.array([multiplier * (1 + e)])) for e in errors)
    if less is None or more is None:
        return None
    found = np.array([np.minimum(less[0], more[0]), np.maximum(less[1], more[1])])
    return found + node.output.zero_point


def _at_corners(node: Node, operands: list[Array]) -> Array:
    points = ((low, np.clip(0, low, high), high) for low, high in operands)
    compute = node.op.evaluate or (lambda node, x: x)
    results = np.array([compute(node, *corner) for corner in product(*points)])
    return np.array([results.min(0), results.max(0)])


def _requantized(sums: Array, multipliers: Array) -> Array | None:
    """Whether a kernel rounds twice in fixed point, or once in floats."""
    try:
        twice = rescale(sums.astype(np.int64), multipliers)
    except OverflowError:
        return None
    low, high = _integers_near(sums * multipliers, _FLOAT_ROUNDING)
    return np.array([np.minimum(low, twice[0]), np.maximum(high, twice[1])])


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


def channel_runs(node: Node) -> list[slice]:
    """For a slice, or a split of the last axis: the operand's channels that each result holds."""
    is_slice = node.kind in SLICES
    if node.pinned or not (is_slice or node.kind in AXIS_SPLITS):
        return []
    x, counts = node.x, list(map(channel_count, node.outputs))
    alike = (value.rank == x.rank and quantized_alike(value, x) for value in node.outputs)
    if not (channel_count(x) and all(counts) and _is_plain(x) and all(alike)):
        return []
    try:
        if not is_slice:
            is_last = only_axis(node) + 1 == x.rank and len(counts) > 1
            return list(starmap(slice, pairwise(accumulate(counts, initial=0)))) if is_last else []
        start, stop, step = slice_of_each_axis(node)[-1].indices(channel_count(x))
    except NotInferable:
        return []
    is_run = step == 1 and stop - start == counts[0] and not node.options.get("shrink_axis_mask")
    return [slice(start, stop)] if is_run else []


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
