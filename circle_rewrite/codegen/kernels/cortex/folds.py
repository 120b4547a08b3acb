"""Pools and reductions of int8, in C that each core's `lanes.h` makes several channels wide."""

from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.kernels.interface import Call, Core, Cost, Kernel, L
from circle_rewrite.codegen.layers import Fold, Pool, Reduction
from circle_rewrite.codegen.rows import NO_ROW
from circle_rewrite.ir import DType

_MOST_AVERAGED = 2895
"""Up to this count, a multiplication by its reciprocal divides any sum of bytes exactly."""
_MOST_SUMMED = 2**20
_IDENTITY = 2**31 - 1
"""A multiplier that leaves such a sum as it is."""


class Lanes(NamedTuple):
    """The instructions of a core's `lanes.h`, with the loop around them."""

    byte_lanes: int
    greater: float
    """To load bytes and keep the greater."""
    plus: float
    """To load and add four channels."""
    carry: float
    """To load and store their sums."""
    finish: float


def _is_int8(layer: Fold) -> bool:
    return layer.input.tensor.dtype is layer.output.tensor.dtype is DType.INT8


def _with_limits(layer: Fold, call: Call) -> Call:
    return call.given(CHANNELS=layer.channels, LOW=layer.limits[0], HIGH=layer.limits[1])


class _CortexFold(Kernel[L]):
    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes


class CortexPool(_CortexFold[Pool]):
    computes = Pool

    def accepts(self, layer: Pool) -> bool:
        is_small = layer.input.index.shape[1] * layer.window_width <= _MOST_AVERAGED
        is_mean = layer.operation == "mean" and layer.channels >= 4 and is_small
        return _is_int8(layer) and (is_mean or layer.operation == "max")

    def cost(self, layer: Pool, core: Core) -> Cost:
        lanes, is_max = self._lanes, layer.operation == "max"
        rows = float((layer.input.index != NO_ROW).sum(axis=1).mean())
        lefts = np.arange(layer.pixels) * layer.stride - layer.padding
        columns = np.minimum(lefts + layer.window_width, layer.width) - np.maximum(lefts, 0)
        tap = lanes.greater if is_max else lanes.plus
        window = (5 if is_max else lanes.finish) + rows * (2 + float(columns.mean()) * tap)
        vectors = -(-layer.channels // (lanes.byte_lanes if is_max else 4))
        return Cost(20 + layer.pixels * (6 + vectors * window))

    def emit(self, layer: Pool, call: Call) -> list[str]:
        reach = (layer.pixels - 1) * layer.stride + layer.window_width
        call = _with_limits(layer, call).given(
            HEIGHT=layer.input.index.shape[1],
            WIDTH=layer.width,
            WINDOW_WIDTH=layer.window_width,
            STRIDE=layer.stride,
            PADDING=layer.padding,
            PIXELS=layer.pixels,
            HAS_PADDING_ROWS=(layer.input.index == NO_ROW).any(),
            HAS_PADDING_COLUMNS=layer.padding > 0 or reach > layer.width,
        )
        if layer.operation == "max":
            return [call.of("max_pool", *call.operands, size=160)]
        return [call.of("average_pool", *call.operands, size=100 + 4 * round(self._lanes.finish))]


class CortexReduction(_CortexFold[Reduction]):
    computes = Reduction

    def accepts(self, layer: Reduction) -> bool:
        is_divided = layer.operation == "mean" and not layer.requantization
        is_small = layer.count * layer.parts <= (_MOST_AVERAGED if is_divided else _MOST_SUMMED)
        fits = layer.channels % 4 == 0 if layer.parts > 1 else layer.channels >= 4
        return _is_int8(layer) and is_small and fits

    def cost(self, layer: Reduction, core: Core) -> Cost:
        lanes = self._lanes
        each = 4 + layer.count * lanes.plus + lanes.finish / layer.parts
        each += lanes.carry if layer.parts > 1 else 0
        return Cost(20 + layer.groups * -(-layer.channels // 4) * each)

    def emit(self, layer: Reduction, call: Call) -> list[str]:
        first, combine = {"max": (-128, "greater_four"), "min": (127, "lesser_four")}.get(
            layer.operation, (layer.offset, "plus_four")
        )
        multiplier, shift, zero = _IDENTITY, 0, 0
        if found := layer.requantization:
            multiplier, shift, zero = int(found.multipliers), int(found.shifts), found.zero_point
        elif layer.operation == "mean":
            multiplier = min(2**31 // (layer.count * layer.parts) + 1, _IDENTITY)
        call = _with_limits(layer, call).given(
            GROUPS=layer.groups,
            COUNT=layer.count,
            PARTS=layer.parts,
            FIRST=first,
            COMBINE=combine,
            MULTIPLIER=multiplier,
            SHIFT=shift,
            ZERO=zero,
        )
        part = call.of_step(np.arange(layer.steps) % layer.parts)
        size = 120 + 4 * round(self._lanes.finish)
        return [call.of("reduce_by_fours", part, *[*call.operands, "NULL"][:3], size=size)]
