"""Lets real numbers stand beside quantized values, and chooses the scales of what comes of it."""

import math
from typing import Any

import numpy as np

from circle_rewrite.analysis.ranges import common_bounds, known_bounds
from circle_rewrite.ir import Array, Bounds, DType, Node, Op, Quantization, Value
from circle_rewrite.ops.bounds import at_corners
from circle_rewrite.ops.graph_builder import UserEmitter
from circle_rewrite.ops.registry import QUANTIZED
from circle_rewrite.ops.shapes import expect

_INT32_ROOM = 2**30
"""What a bias may take of an accumulator."""


class RealEmitter(UserEmitter):
    """`b.Mul(x, 0.5)` means the same for a quantized `x` as for a float one."""

    def __init__(self) -> None:
        super().__init__()
        self.chosen: set[Value] = set()
        """The results whose type or scale was chosen here, and not by the user."""

    def emit(self, op: Op, *operands: Any, **named: Any) -> Any:
        given: dict[Any, Any] = dict(enumerate(operands))
        given |= {name: named.pop(name) for name in op.operands if name in named}
        data = {
            key: each
            for key, each in given.items()
            if each is not None and op.positions.get(key, key) not in op.index_positions
        }
        reals = {key: found for key, each in data.items() if (found := _reals(each)) is not None}
        anchor = _anchor([each for key, each in data.items() if key not in reals])
        floats = (each for each in data.values() if isinstance(each, Value) and each.dtype.is_float)
        if not (op.converts or self.chosen.isdisjoint(floats)):
            return self._in_float(op, given, data, named)  # It goes on from what left the integers.
        if anchor and reals:
            expect(all(np.isfinite(a).all() for a in reals.values()), "a constant is not finite")
            if op.name == "DIV" and data.get(0) is anchor and np.all(reals.get(1, 0)):
                return self.Mul(anchor, 1 / reals[1], **named)
            if not _stays_integer(op, anchor, list(reals.values())):
                return self._in_float(op, given, data, named)
            given |= _stored(op, anchor, data, reals)
        result = self._emit(op, given, named)
        if anchor and "quantization" not in named:
            self._choose_scale(self.nodes[-1], anchor)
        return result

    def stored_as(self, value: Value, dtype: DType, quantization: Quantization | None) -> Value:
        """The same real numbers in another type or at another scale."""
        if value.quantization and (not quantization or value.dtype.bits != dtype.bits):
            value = self.Dequantize(value)  # Not every runtime requantizes between 8 and 16 bits.
        if not quantization:
            return value
        return self.Quantize(value, dtype=dtype, quantization=quantization)

    def _emit(self, op: Op, given: dict[Any, Any], named: dict[str, Any]) -> Any:
        by_name = {key: each for key, each in given.items() if isinstance(key, str)}
        in_order = [each for key, each in given.items() if key not in by_name]
        return super().emit(op, *in_order, **by_name, **named)

    def _in_float(
        self, op: Op, given: dict[Any, Any], data: dict[Any, Any], named: dict[str, Any]
    ) -> Any:
        quantized = {key: each for key, each in data.items() if _is_quantized(each)}
        wanted = named.pop("quantization", None)
        dtype = named.pop("dtype", None) if wanted else None
        result = self._emit(
            op, given | {k: self.Dequantize(v) for k, v in quantized.items()}, named
        )
        if wanted:
            dtype = dtype or next((each.dtype for each in quantized.values()), DType.INT8)
            return self.stored_as(result, dtype, wanted)
        self.chosen.update(value for value in self.nodes[-1].outputs if value.dtype.is_float)
        return result

    def _choose_scale(self, node: Node, anchor: Value) -> None:
        op = node.op
        # With the zero that every scale holds, the corners bound these too.
        bounds = at_corners if node.kind in ("PRELU", "SQUARED_DIFFERENCE") else op.bounds
        for result in (value for value in node.outputs if value.dtype in QUANTIZED):
            if op.shares_scale:
                result.quantization = result.quantization or anchor.quantization
                if self.chosen.isdisjoint(node.data) and op.moves_data:
                    continue
            elif fixed := op.fixed_scales.get(result.dtype):
                result.quantization = Quantization.of(*fixed)
            elif op.rescales and bounds and not op.converts:
                operands = map(_range, node.data)
                low, high = common_bounds(bounds(node, *operands), known_bounds(result))
                if math.isfinite(high - low):
                    result.quantization = covering(low, high, result.dtype)
            if result.quantization:
                self.chosen.add(result)


def covering(low: float, high: float, dtype: DType) -> Quantization:
    """The finest that holds this range and zero."""
    low, high, limits = min(low, 0), max(high, 0), np.iinfo(dtype.numpy)
    if dtype is DType.INT16:
        return Quantization.of(max(-low, high) / limits.max or 1)
    scale = (high - low) / (limits.max - limits.min) or 1
    return Quantization.of(scale, limits.min + round(-low / scale))


def _is_quantized(value: Any) -> bool:
    scales = value.quantization if isinstance(value, Value) else None
    return bool(scales and scales.per_tensor and scales.scale > 0 and value.dtype in QUANTIZED)


def _anchor(operands: list[Any]) -> Value | None:
    """The operand whose type the real numbers take. Beside computed floats, they stay floats."""
    values = [each for each in operands if isinstance(each, Value)]
    if any(value.dtype.is_float for value in values):
        return None
    return min(filter(_is_quantized, values), key=lambda value: value.is_constant, default=None)


def _reals(operand: Any) -> Array | None:
    """An array of narrow integers, as `filter.array` is, holds stored numbers and no real ones."""
    if isinstance(operand, Value):
        return operand.array if operand.dtype is DType.FLOAT32 else None
    array = np.asarray(operand)
    return array.astype(float) if array.dtype.kind == "f" or array.dtype == np.int64 else None


def _range(value: Value) -> Bounds:
    if not (scales := value.quantization):
        return -math.inf, math.inf
    limits, stored = np.iinfo(value.dtype.numpy), value.array
    reals = scales.dequantize(np.array([limits.min, limits.max]) if stored is None else stored)
    return float(reals.min(initial=math.inf)), float(reals.max(initial=-math.inf))


def _stays_integer(op: Op, anchor: Value, reals: list[Array]) -> bool:
    """A comparison does not: its kernel would round the threshold."""
    if op.types is not None and anchor.dtype not in op.types:
        return False
    if not op.shares_scale:
        is_comparison = op.elementwise and op.dtype
        return op.rescales and op.pole is None and not is_comparison
    assert anchor.quantization
    (low, high), step = _range(anchor), anchor.quantization.scale
    is_too_low = op.name != "MAXIMUM" and any(np.any(each < low - step) for each in reals)
    is_too_high = op.name != "MINIMUM" and any(np.any(each > high + step) for each in reals)
    return not (is_too_low or is_too_high)


def _stored(op: Op, x: Value, data: dict[Any, Any], reals: dict[Any, Array]) -> dict[Any, Value]:
    if op.is_layer:
        return _layer_constants(op, x, data, reals)
    found = {}
    for key, numbers in reals.items():
        low, high = float(numbers.min(initial=0)), float(numbers.max(initial=0))
        if op.macs:  # Kernels take weights without a zero point.
            scales: Any = Quantization.of(max(-low, high) / np.iinfo(x.dtype.numpy).max or 1)
        else:
            scales = x.quantization if op.shares_scale else covering(low, high, x.dtype)
        found[key] = Value.constant(scales.quantize(numbers, x.dtype), scales)
    return found


def _layer_constants(
    op: Op, x: Value, data: dict[Any, Any], reals: dict[Any, Array]
) -> dict[Any, Value]:
    assert x.quantization
    weights, bias = (name if name in data else op.positions[name] for name in ("filter", "bias"))
    expect(reals.keys() <= {weights, bias}, "a layer's data cannot be a real constant")
    found = {}
    if weights in reals:
        smallest = np.abs(reals.get(bias, 0)).max() / x.quantization.scale / _INT32_ROOM
        found[weights] = _weights(op, reals[weights], x.dtype, float(smallest))
    if bias in reals:
        kernel = found.get(weights, data.get(weights))
        scales = kernel.quantization.scales if kernel and kernel.quantization else ()
        expect(scales, "the filter needs a quantization")
        steps = x.quantization.scale * np.array(scales)
        dtype: Any = np.int64 if x.dtype is DType.INT16 else np.int32
        stored = np.rint(reals[bias] / steps)
        expect(np.abs(stored).max() < np.iinfo(dtype).max, "the bias is too large for its scale")
        found[bias] = Value.constant(stored.astype(dtype), Quantization.of(steps))
    return found


def _weights(op: Op, reals: Array, data_type: DType, smallest_scale: float) -> Value:
    """Older kernels take a scale for each channel only in int8 convolutions."""
    if data_type is DType.UINT8:
        scales = covering(float(reals.min()), float(reals.max()), data_type)
        return Value.constant(scales.quantize(reals, data_type), scales)
    others = tuple(n for n in range(reals.ndim) if n != op.filter_axis or not op.has_window)
    steps = np.maximum(np.abs(reals).max(others) / 127, smallest_scale)
    scales = Quantization.of(np.where(steps, steps, 1), axis=op.filter_axis)
    return Value.constant(scales.quantize(reals, DType.INT8), scales)
