"""Convolutions and dense layers with SMLAD, which multiplies two pairs of 16 bits.

Widening a word of four weights takes two instructions. Pairing saves one: two weights v and w are
stored as the 16-bit number 256 v + w, which is used as it is, and once more cut down to w. With
the operands x and y prepared as x and 256 y + 127 - x, the two products add up to
256 (v x + w y) + 127 w. The last term is constant, so this is exact where 256 times the sum fits.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.kernels.cortex.assembly import assemble
from circle_rewrite.codegen.kernels.cortex.dsp.rounding import (
    Rounding,
    along_lines,
    as_interpreter,
    table_arguments,
    with_results,
)
from circle_rewrite.codegen.kernels.cortex.planning import (
    Plan,
    PlannedKernel,
    calling,
    then_clamped,
)
from circle_rewrite.codegen.kernels.cortex.sums import as_words, sums_of
from circle_rewrite.codegen.kernels.cortex.windows import Runs, group_offset, in_group
from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.layers import Convolution
from circle_rewrite.ir import Array

_MOST_OFFSET = 4095
_MOST_PIECES = 128
_SHORT_WINDOW = 6
"""Words. Up to here, a register saves more as the result's pointer than for operands."""


class Piece(NamedTuple):
    """One or two elements at the end of a run, and their place in the word that collects them."""

    row: int
    offset: int
    size: int
    position: int


class Window(NamedTuple):
    """In words of four elements: those that collect the ends of runs, and then the whole ones."""

    height: int
    runs: int
    run: int
    run_step: int
    leftovers: tuple[tuple[Piece, ...], ...]
    words: int


def _window_of(runs: Runs) -> tuple[Window, Array]:
    """And for each of its elements, the position among a channel's weights, or -1."""
    whole, rest = divmod(runs.run, 4)
    leftovers: list[list[Piece]] = []
    order: list[int] = []
    for size, first in ((2, 4 * whole), (1, runs.run - 1)):
        for row, run in product(range(runs.height), range(runs.runs if rest & size else 0)):
            if len(order) % 4 == 0:
                leftovers.append([])
            leftovers[-1].append(Piece(row, run * runs.run_step + first, size, len(order) % 4))
            order += [(row * runs.runs + run) * runs.run + first + i for i in range(size)]
    others = np.arange(runs.size).reshape(-1, runs.run)[:, : 4 * whole].ravel()
    positions = np.concatenate([np.array(order + [-1] * (-len(order) % 4), int), others])
    return Window(*runs, tuple(map(tuple, leftovers)), len(positions) // 4), positions


class DspConvolution(PlannedKernel[Convolution]):
    computes = Convolution

    def plans(self, layer: Convolution) -> Iterator[Plan]:
        window, positions = _window_of(Runs.of(layer))
        if not (sums := sums_of(layer)) or sum(map(len, window.leftovers)) > _MOST_PIECES:
            return
        weights = np.pad(layer.weights.reshape(len(layer.weights), -1), [(0, 0), (0, 1)])
        weights = weights.take(positions, axis=1).astype(np.int8)
        rounding, item = None, layer.input.tensor.item_bytes
        if item == 2:  # Widening takes every other weight, and operands are loaded as they are.
            weights = weights.reshape(len(weights), -1, 2, 2).swapaxes(2, 3).reshape(weights.shape)
        elif not ((weights[:, ::2] == -128) & (weights[:, 1::2] < 0)).any():
            if layer.output.tensor.item_bytes == 1:
                rounding = along_lines(sums, 8)
            rounding = rounding or as_interpreter(sums, 8)
        is_paired = rounding is not None
        if not (rounding := rounding or as_interpreter(sums)):
            return
        reach = max(
            item * layer.stride * layer.channels, len(weights) * layer.output.tensor.item_bytes
        )
        most = min(layer.pixels, 3, 1 + (_MOST_OFFSET - 8) // reach)
        for pixels in range(min(most, 2), most + 1):
            yield self._tiled(
                layer, window, weights, with_results(rounding, layer), is_paired, pixels
            )

    def _tiled(
        self,
        layer: Convolution,
        window: Window,
        weights: Array,
        rounding: Rounding,
        is_paired: bool,
        pixels: int,
    ) -> Plan:
        results, group = len(weights) // layer.groups, 2 if pixels > 1 else 4
        most_words = self.unroll_bytes // (11 * pixels * group)
        loop_start, loop_words = _loop(window.words, max(most_words, 2))
        routine = assemble(
            "dsp/convolution",
            window=window,
            form=rounding.form,
            is_paired=is_paired,
            pixels=layer.pixels,
            item=layer.input.tensor.item_bytes,
            pixel_step=layer.input.tensor.item_bytes * layer.stride * layer.channels,
            results=results,
            pixel_results=len(weights),
            tile_pixels=pixels,
            group=group,
            holds_out=window.words <= _SHORT_WINDOW,
            loop_start=loop_start,
            loop_words=loop_words,
            unroll_bytes=self.unroll_bytes // 2,
        )

        def arguments(call: Call) -> list[object]:
            stream = _stream(weights, rounding, is_paired, layer.groups, group)
            return [
                call.inputs[0],
                in_group(layer, call.outputs[0], len(weights)),
                in_group(layer, call.array("weights", stream), stream.size),
                call.scratch,
                group_offset(layer),
                *table_arguments(layer, call),
            ]

        plan = calling(routine, arguments, 8 * pixels * window.words).looped("group", layer.groups)
        return then_clamped(plan, layer, "dsp/clamp")


def _loop(words: int, most: int) -> tuple[int, int]:
    """The words before the inner loop and in one round of it, `most` together."""
    if words <= most:
        return words, 1
    choices = [(1 + (words - 1) % size, size) for size in range(1, most)]
    fitting = [choice for choice in choices if sum(choice) <= most]
    return min(fitting, key=lambda choice: (words // choice[1] * (3 + choice[1] % 2), sum(choice)))


def _stream(weights: Array, rounding: Rounding, is_paired: bool, groups: int, group: int) -> Array:
    """For each group of channels, all that it needs in the order of use."""
    starts = rounding.starts
    if is_paired:
        starts = starts - 127 * weights[:, 1::2].sum(axis=1, dtype=np.int64)
        weights = 256 * weights[:, ::2].astype(np.int16) + weights[:, 1::2]
    words, starts, finals = as_words(weights), as_words(starts), as_words(rounding.words)
    parts = []
    for channels in np.arange(len(words)).reshape(groups, -1):
        for first in range(0, len(channels), group):
            chosen = channels[first : first + group]
            parts += [starts[chosen], words[chosen].T, finals[chosen]]
    return np.concatenate([part.ravel() for part in parts])
