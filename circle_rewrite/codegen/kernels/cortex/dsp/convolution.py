"""Convolutions and dense layers with SMLAD, which multiplies two pairs of 16 bits.

Widening a word of four weights takes two instructions. Pairing saves one: two weights v and w are
stored as the 16-bit number 256 v + w, which is used as it is, and once more cut down to w. With
the operands x and y prepared as x and 256 y + 127 - x, the two products add up to
256 (v x + w y) + 127 w. The last term is constant, so this is exact where 256 times the sum fits.
"""

from collections.abc import Iterator
from functools import partial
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
from circle_rewrite.codegen.kernels.cortex.groups import group_offset, in_groups
from circle_rewrite.codegen.kernels.cortex.planning import (
    PlannedKernel,
    calling,
    loop_size,
    then_clamped,
)
from circle_rewrite.codegen.kernels.cortex.sums import as_words, sums_of
from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.kernels.packed import Field, Slice, Slicing, slice_sizes
from circle_rewrite.codegen.kernels.plans import Plan
from circle_rewrite.codegen.layers import Convolution, Runs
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


class _Prepared(NamedTuple):
    window: Window
    weights: Array
    """[channels, elements], in the window's order."""
    rounding: Rounding
    is_paired: bool


def _prepared(layer: Convolution, may_pair: bool) -> _Prepared | None:
    window, positions = _window_of(Runs.of(layer))
    if not (sums := sums_of(layer)) or sum(map(len, window.leftovers)) > _MOST_PIECES:
        return None
    # Operands that fill up a word of bytes are 0, so a table needs no entry of 0 for them.
    item = layer.input.tensor.item_bytes
    weights = layer.weights.reshape(len(layer.weights), -1).take(positions, axis=1).astype(np.int8)
    if item == 2 or may_pair:
        weights[:, positions < 0] = 0
    rounding = None
    if item == 2:
        # Widening takes every other weight, and operands are loaded as they are.
        weights = weights.reshape(len(weights), -1, 2, 2).swapaxes(2, 3).reshape(weights.shape)
    elif may_pair and not ((weights[:, ::2] == -128) & (weights[:, 1::2] < 0)).any():
        if layer.output.tensor.item_bytes == 1:
            rounding = along_lines(sums, 8)
        rounding = rounding or as_interpreter(sums, 8)
    is_paired = rounding is not None
    rounding = rounding or as_interpreter(sums)
    return rounding and _Prepared(window, weights, with_results(rounding, layer), is_paired)


class DspConvolution(PlannedKernel[Convolution], Slicing):
    computes = Convolution

    def plans(self, layer: Convolution) -> Iterator[Plan]:
        if prepared := _prepared(layer, may_pair=True):
            for plan, group in self._routines(layer, prepared, len(layer.weights) // layer.groups):
                plan = in_groups(plan, layer, partial(_stream, prepared, layer.groups, group))
                yield self.finished(plan, layer)

    def slices(self, layer: Convolution) -> Iterator[Slice]:
        """Without pairing, which would make other numbers of a table's."""
        if not (prepared := _prepared(layer, may_pair=False)):
            return
        _, weights, rounding, _ = prepared
        for size in slice_sizes(layer):
            for plan, group in self._routines(layer, prepared, size):
                group, words = min(group, size), rounding.form.words
                end = group * (1 + prepared.window.words)
                fields = [Field(each, end + n, words) for n, each in enumerate(rounding.words.T)]
                fields.append(Field(rounding.starts, 0))
                yield Slice(plan, size, group, weights, 4, group, end + group * words, fields)

    def finished(self, plan: Plan, layer: Convolution) -> Plan:
        return then_clamped(plan, layer, "dsp/clamp")

    def _routines(
        self, layer: Convolution, prepared: _Prepared, results: int
    ) -> Iterator[tuple[Plan, int]]:
        """Each with the channels that it takes together. The stream is their second input."""
        window, item = prepared.window, layer.input.tensor.item_bytes
        shared = {"form": prepared.rounding.form, "is_paired": prepared.is_paired}
        pixel_step = item * layer.stride * layer.channels
        reach = max(pixel_step, len(layer.weights) * layer.output.tensor.item_bytes)
        most = min(layer.pixels, 3, 1 + (_MOST_OFFSET - 8) // reach)
        for pixels, unroll_bytes in product(range(min(most, 2), most + 1), self.unrolls):
            group = 2 if pixels > 1 else 4
            start, words = _loop(window.words, max(unroll_bytes // (11 * pixels * group), 2))
            routine = assemble(
                "dsp/convolution",
                **shared,
                window=window,
                pixels=layer.pixels,
                item=item,
                pixel_step=pixel_step,
                results=results,
                pixel_results=len(layer.weights),
                tile_pixels=pixels,
                group=group,
                holds_out=window.words <= _SHORT_WINDOW,
                loop_start=start,
                loop_words=words,
                unroll_bytes=unroll_bytes // 2,
            )
            yield _calling(routine, layer, scratch=8 * pixels * window.words), group
        if (layer.pixels, item, window.runs, window.leftovers) == (1, 1, 1, ()):
            most = max(self.unroll_bytes // 2 // (16 + 12 * min(results, 4)), 1)
            routine = assemble(
                "dsp/dense",
                **shared,
                results=results,
                height=window.height,
                row_words=window.run // 4,
                unroll=loop_size(window.run // 4, most),
            )
            yield _calling(routine, layer), 4


def _calling(routine: Routine, layer: Convolution, scratch: int = 0) -> Plan:
    def arguments(call: Call) -> list[object]:
        rows, stream = call.inputs
        rest = group_offset(layer), *table_arguments(layer, call)
        return [rows, call.outputs[0], stream, *([call.scratch] if scratch else []), *rest]

    return calling(routine, arguments, scratch)


def _loop(words: int, most: int) -> tuple[int, int]:
    """The words before the inner loop and in one round of it, `most` together."""
    if words <= most:
        return words, 1
    choices = [(1 + (words - 1) % size, size) for size in range(1, most)]
    fitting = [choice for choice in choices if sum(choice) <= most]
    return min(fitting, key=lambda choice: (words // choice[1] * (3 + choice[1] % 2), sum(choice)))


def _stream(prepared: _Prepared, groups: int, group: int) -> Array:
    """For each group of channels, all that it needs in the order of use."""
    _, weights, rounding, is_paired = prepared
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
