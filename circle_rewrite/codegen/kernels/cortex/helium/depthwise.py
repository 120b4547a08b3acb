"""Depthwise filters with Helium.

For int8, the scratch holds 16 channels of some columns. A column has one plane of 64 bytes for
every four lines. Lines are the rows of the window, so that neighbouring windows share their
columns, or else all its taps, which suits any dilation and windows of one row.
"""

from collections.abc import Iterator

import numpy as np

from circle_rewrite.codegen.kernels.cortex.assembly import assemble
from circle_rewrite.codegen.kernels.cortex.helium.lookup import then_limited
from circle_rewrite.codegen.kernels.cortex.helium.rounding import rounding_of
from circle_rewrite.codegen.kernels.cortex.planning import PlannedKernel, calling, equal_parts
from circle_rewrite.codegen.kernels.cortex.sums import Sums, as_words, sums_of
from circle_rewrite.codegen.kernels.plans import Plan, offset_by, overlapping
from circle_rewrite.codegen.layers import Depthwise
from circle_rewrite.ir import Array, DType

_PLANE, _BLOCK = 64, 16
_SCRATCH = 1152
_MOST_TAPS = 256


class HeliumDepthwise(PlannedKernel[Depthwise]):
    computes = Depthwise

    def plans(self, layer: Depthwise) -> Iterator[Plan]:
        _, height, width, _ = layer.weights.shape
        if layer.channels < 4 or height * width > _MOST_TAPS or not (sums := sums_of(layer)):
            return
        if layer.input.tensor.dtype is DType.INT16:
            yield then_limited(_of_halves(layer, sums), layer)
            return
        weights = layer.weights[..., 0].astype(np.int8)
        taps = [(y, x * layer.dilation * layer.channels) for y, x in np.ndindex(height, width)]
        plans = [_by_lines(layer, sums, taps, weights.reshape(layer.channels, -1, 1))]
        if width > 1 and (layer.dilation == 1 or max(height, width) <= 4):
            plans.append(_by_lines(layer, sums, taps[::width], weights))
        for plan in plans:
            yield then_limited(plan, layer)


def _by_lines(layer: Depthwise, sums: Sums, lines: list[tuple[int, int]], weights: Array) -> Plan:
    """A line is a row and an offset in it. `weights` is [channels, lines, columns]."""
    form, words = rounding_of(sums)
    planes, width = -(-len(lines) // 4), weights.shape[2]
    pixel_columns, dilation = (layer.stride, layer.dilation) if width > 1 else (1, 1)
    span, vectors = (width - 1) * dilation + 1, -(-planes * width // 4)
    fitting = (_SCRATCH // (_PLANE * planes) - span) // pixel_columns + 1
    pixels = equal_parts(layer.pixels, max(fitting, 4 if planes <= 8 else 1))
    columns = (pixels - 1) * pixel_columns + span

    padded = np.pad(weights, [(0, 0), (0, -len(lines) % 4), (0, 0)])
    padded = padded.reshape(layer.channels, planes, 4, width).transpose(0, 3, 1, 2)
    padded = np.pad(padded.reshape(layer.channels, -1), [(0, 0), (0, -planes * width % 4 * 4)])
    # Lanes beyond the window have weights of 0, and only have to stay within the scratch.
    lanes = np.minimum(np.arange(4), planes * width - 1) * _PLANE * dilation
    spare = _PLANE * (-planes * width % 4) if vectors > 1 else 0
    step = _PLANE * (planes * pixel_columns - 4 * (vectors - 1))
    stream = _stream(padded.reshape(layer.channels, vectors, 16), sums.bias, words, lanes, step)
    routine = assemble(
        "helium/depthwise",
        form=form,
        channels=layer.channels,
        pixels=pixels,
        lines=tuple(lines),
        columns=columns,
        column_step=layer.channels * layer.stride // pixel_columns,
        pixel_columns=pixel_columns,
        vectors=vectors,
        blocks=len(_blocks(layer.channels)),
        stream_bytes=stream.nbytes,
    )
    pixel = "pixel" if pixels < layer.pixels else "0"
    plan = calling(
        routine,
        lambda call: [
            call.inputs[0],
            offset_by(call.outputs[0], layer.channels, pixel),
            call.array("weights", stream),
            call.scratch,
            offset_by("0", layer.stride * layer.channels, pixel),
        ],
        scratch=_PLANE * planes * columns + spare,
    )
    return plan.looped("pixel", layer.pixels, pixels)


def _of_halves(layer: Depthwise, sums: Sums) -> Plan:
    """int16 is multiplied lane by lane, four channels at a time."""
    _, height, width, _ = layer.weights.shape
    form, words = rounding_of(sums, 16)
    fours = overlapping(layer.channels, 4)
    weights = layer.weights.reshape(layer.channels, -1).astype(np.int8)[fours].swapaxes(1, 2)
    stream = as_words(
        2 * fours[:, 0].astype(np.int64), words[fours].swapaxes(1, 2), sums.bias[fours], weights
    )
    routine = assemble(
        "helium/depthwise_int16",
        form=form,
        channels=layer.channels,
        pixels=layer.pixels,
        height=height,
        width=width,
        tap_step=2 * layer.dilation * layer.channels,
        pixel_step=2 * layer.stride * layer.channels,
    )
    return calling(
        routine, lambda call: [call.inputs[0], call.outputs[0], call.array("weights", stream)]
    )


def _blocks(count: int) -> list[range]:
    """The channels of each, in fours. A last four that overlap those before are a block."""
    whole = count - count % 4
    blocks = [range(first, min(first + _BLOCK, whole)) for first in range(0, whole, _BLOCK)]
    return [*blocks, range(count - 4, count)] if count % 4 else blocks


def _stream(weights: Array, bias: Array, words: Array, lanes: Array, step: int) -> Array:
    """The offsets of a gather's lanes, and then the blocks.

    Each starts with the first channel to interleave, where its own first is in the scratch less
    one step, that channel, and its number of fours.
    """
    parts = [lanes]
    for block in _blocks(len(weights)):
        fours, first = np.reshape(block, (-1, 4)), max(min(block.start, len(weights) - _BLOCK), 0)
        parts.append(np.array([first, 4 * (block.start - first) - step, block.start, len(fours)]))
        own = words[fours].swapaxes(1, 2), bias[fours], weights[fours].swapaxes(1, 2)
        parts.append(as_words(*own).ravel())
    return np.concatenate(parts).astype(np.uint32)
