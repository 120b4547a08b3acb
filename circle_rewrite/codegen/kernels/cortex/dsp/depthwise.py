"""Depthwise filters with the DSP instructions. Their weights are stored in 16 bits.

That leaves room to shift each channel's weights so that all channels share one final shift.
"""

from collections.abc import Iterator

import numpy as np

from circle_rewrite.codegen.kernels.cortex.assembly import Routine, assemble
from circle_rewrite.codegen.kernels.cortex.dsp.rounding import (
    Rounding,
    along_lines,
    as_interpreter,
    table_arguments,
    with_results,
)
from circle_rewrite.codegen.kernels.cortex.planning import PlannedKernel, calling, loop_size
from circle_rewrite.codegen.kernels.cortex.sums import Sums, as_words, sums_of
from circle_rewrite.codegen.kernels.plans import Plan, overlapping
from circle_rewrite.codegen.layers import Depthwise
from circle_rewrite.ir import Array, DType

_MOST_TAPS, _MOST_ROWS = 256, 64
_MOST_OFFSET = 4095
_LEAST_SCALE = 3
_SHORT_ROW = 4


class DspDepthwise(PlannedKernel[Depthwise]):
    computes = Depthwise

    def plans(self, layer: Depthwise) -> Iterator[Plan]:
        if layer.input.tensor.dtype is not DType.INT8 or not (sums := sums_of(layer)):
            return
        _, height, width, _ = layer.weights.shape
        is_3x3 = (height, width, layer.dilation) == (3, 3, 1) and layer.stride <= 2
        sliding = list(self._sliding(layer, sums)) if is_3x3 else []
        yield from sliding
        is_small = height * width <= _MOST_TAPS and height <= _MOST_ROWS
        may_win = not sliding or layer.pixels <= _SHORT_ROW
        if is_small and may_win and layer.channels >= 4 and (by_fours := _by_fours(layer, sums)):
            yield by_fours

    def _sliding(self, layer: Depthwise, sums: Sums) -> Iterator[Plan]:
        last = layer.weights[:, 2, 2, 0].astype(np.int64)
        rounding = along_lines(sums, _LEAST_SCALE, last) or as_interpreter(sums)
        reached = (_MOST_OFFSET // layer.channels - 2) // layer.stride
        if reached < 1 or not rounding or rounding.form.words > 2:
            return
        weights = _widened(layer, rounding)[:, [0, 3, 1, 4, 2, 5, 6, 7, 8]]
        if rounding.form.is_line:
            ends = [(rounding.starts >> 16).astype(np.int16)]
        else:
            ends = [np.zeros(layer.channels, np.int16), rounding.starts]
        stream = as_words(rounding.words, weights, *ends)
        for unroll_bytes in self.unrolls:
            most = max(unroll_bytes // (40 + 16 * layer.stride), 1)
            most = most if layer.channels < 256 else min(most, reached)
            unroll = loop_size(layer.pixels, most)
            routine = assemble(
                "dsp/depthwise_3x3",
                form=with_results(rounding, layer).form,
                channels=layer.channels,
                pixels=layer.pixels,
                stride=layer.stride,
                rounds=layer.pixels // unroll if layer.pixels > most else 0,
                unroll=unroll,
            )
            yield _calling(routine, layer, stream)


def _by_fours(layer: Depthwise, sums: Sums) -> Plan | None:
    if not (rounding := along_lines(sums, _LEAST_SCALE) or as_interpreter(sums)):
        return None
    rounding = with_results(rounding, layer)
    _, height, width, _ = layer.weights.shape
    routine = assemble(
        "dsp/depthwise",
        form=rounding.form,
        channels=layer.channels,
        pixels=layer.pixels,
        stride=layer.stride,
        height=height,
        width=width,
        tap_step=layer.dilation * layer.channels,
    )
    fours = overlapping(layer.channels, 4)
    weights = _widened(layer, rounding)[fours]
    first, *others = (weights[:, :, tap : tap + 2] for tap in range(0, height * width, 2))
    stream = as_words(first, rounding.starts[fours], *others, rounding.words[fours])
    return _calling(routine, layer, stream)


def _widened(layer: Depthwise, rounding: Rounding) -> Array:
    weights = layer.weights.reshape(layer.channels, -1).astype(np.int64)
    return (weights << rounding.scales[:, None]).astype(np.int16)


def _calling(routine: Routine, layer: Depthwise, stream: Array) -> Plan:
    return calling(
        routine,
        lambda call: [
            call.inputs[0],
            call.outputs[0],
            call.array("weights", stream),
            *table_arguments(layer, call),
        ],
    )
