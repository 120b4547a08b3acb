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

from circle_rewrite.codegen.kernels.cortex.assembly import Routine, assemble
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
    loop_size,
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


class _Packed(NamedTuple):
    window: Window
    weights: Array
    """[channels, elements], in the window's order."""
    rounding: Rounding
    is_paired: bool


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
        packed = _Packed(window, weights, with_results(rounding, layer), is_paired)
        reach = max(
            item * layer.stride * layer.channels, len(weights) * layer.output.tensor.item_bytes
        )
        most = min(layer.pixels, 3, 1 + (_MOST_OFFSET - 8) // reach)
        tiles = product(range(min(most, 2), most + 1), self.unrolls)
        plans = [self._tiled(layer, packed, *tile) for tile in tiles]
        if (layer.pixels, item, window.runs, window.leftovers) == (1, 1, 1, ()):
            plans.append(self._without_scratch(layer, packed))
        for plan in plans:
            yield then_clamped(plan.looped("group", layer.groups), layer, "dsp/clamp")

    def _tiled(self, layer: Convolution, packed: _Packed, pixels: int, unroll_bytes: int) -> Plan:
        window, group = packed.window, 2 if pixels > 1 else 4
        loop_start, loop_words = _loop(window.words, max(unroll_bytes // (11 * pixels * group), 2))
        routine = assemble(
            "dsp/convolution",
            window=window,
            form=packed.rounding.form,
            is_paired=packed.is_paired,
            pixels=layer.pixels,
            item=layer.input.tensor.item_bytes,
            pixel_step=layer.input.tensor.item_bytes * layer.stride * layer.channels,
            results=len(layer.weights) // layer.groups,
            pixel_results=len(layer.weights),
            tile_pixels=pixels,
            group=group,
            holds_out=window.words <= _SHORT_WINDOW,
            loop_start=loop_start,
            loop_words=loop_words,
            unroll_bytes=unroll_bytes // 2,
        )
        return _calling(routine, layer, packed, group, scratch=8 * pixels * window.words)

    def _without_scratch(self, layer: Convolution, packed: _Packed) -> Plan:
        results, row_words = len(layer.weights) // layer.groups, packed.window.run // 4
        word_code = 16 + 12 * min(results, 4)
        routine = assemble(
            "dsp/dense",
            form=packed.rounding.form,
            is_paired=packed.is_paired,
            results=results,
            height=packed.window.height,
            row_words=row_words,
            unroll=loop_size(row_words, max(self.unroll_bytes // 2 // word_code, 1)),
        )
        return _calling(routine, layer, packed, 4)


def _calling(
    routine: Routine, layer: Convolution, packed: _Packed, group: int, scratch: int = 0
) -> Plan:
    def arguments(call: Call) -> list[object]:
        stream = _stream(packed, layer.groups, group)
        return [
            call.inputs[0],
            in_group(layer, call.outputs[0], len(layer.weights)),
            in_group(layer, call.array("weights", stream), stream.size),
            *([call.scratch] if scratch else []),
            group_offset(layer),
            *table_arguments(layer, call),
        ]

    return calling(routine, arguments, scratch)


def _loop(words: int, most: int) -> tuple[int, int]:
    """The words before the inner loop and in one round of it, `most` together."""
    if words <= most:
        return words, 1
    choices = [(1 + (words - 1) % size, size) for size in range(1, most)]
    fitting = [choice for choice in choices if sum(choice) <= most]
    return min(fitting, key=lambda choice: (words // choice[1] * (3 + choice[1] % 2), sum(choice)))


def _stream(packed: _Packed, groups: int, group: int) -> Array:
    """For each group of channels, all that it needs in the order of use."""
    _, weights, rounding, is_paired = packed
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
