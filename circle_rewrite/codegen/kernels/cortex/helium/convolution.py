"""Convolutions and dense layers with Helium.

A run of the window is read in chunks of 16, 8 or 4 elements. None reaches beyond the run: the last
one overlaps the one before, and has weights of 0 there.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.c.syntax import block, c_type
from circle_rewrite.codegen.kernels.cortex.assembly import assemble
from circle_rewrite.codegen.kernels.cortex.helium.lookup import then_limited
from circle_rewrite.codegen.kernels.cortex.helium.rounding import rounding_of
from circle_rewrite.codegen.kernels.cortex.planning import (
    Plan,
    PlannedKernel,
    calling,
    equal_parts,
    loop_size,
    offset_by,
    overlapping,
)
from circle_rewrite.codegen.kernels.cortex.sums import Sums, as_words, sums_of
from circle_rewrite.codegen.kernels.cortex.windows import Runs, group_offset, in_group
from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.layers import Convolution
from circle_rewrite.ir import Array

_VECTOR = 16
_CHUNK_CODE = 56
_PACKED_BYTES = 512
_MOST_RUNS, _MOST_UNROLLED_ROWS = 64, 16


class _Source(NamedTuple):
    """The windows that a routine reads, in the rows or packed. Sizes count elements."""

    runs: Runs
    pixels: int
    pixel_step: int
    offset: str
    """C for where the first begins."""
    pixel: str = "0"
    """C for the pixel of its results."""


class HeliumConvolution(PlannedKernel[Convolution]):
    computes = Convolution

    def plans(self, layer: Convolution) -> Iterator[Plan]:
        if not (sums := sums_of(layer)):
            return
        runs, step = Runs.of(layer), layer.stride * layer.channels
        plans = []
        if runs.run >= 4 and runs.runs <= _MOST_RUNS:
            source = _Source(runs, layer.pixels, step, group_offset(layer))
            plans += [self._filter(layer, sums, source, size) for size in self.unrolls]
        if runs.run * layer.input.tensor.item_bytes < _VECTOR:
            plans.append(self._packed(layer, sums, runs))
        for plan in plans:
            yield then_limited(plan.looped("group", layer.groups), layer)

    def _packed(self, layer: Convolution, sums: Sums, runs: Runs) -> Plan:
        """Some windows at a time are copied to the scratch, and filtered from there."""
        item, data = layer.input.tensor.item_bytes, c_type(layer.input.tensor.dtype)
        pixels = equal_parts(layer.pixels, max(_PACKED_BYTES // (item * runs.size), 4), 2)
        pixel, step = (
            "pixel" if pixels < layer.pixels else "0",
            item * layer.stride * layer.channels,
        )
        routine = assemble(
            "helium/pack_windows",
            data=data,
            height=runs.height,
            runs=runs.runs,
            run=item * runs.run,
            run_step=item * runs.run_step,
            pixels=pixels,
            pixel_step=step,
            pitch=item * runs.size,
        )
        offset = offset_by(group_offset(layer), step, pixel)
        pack = calling(routine, lambda call: [call.inputs[0], call.scratch, offset])
        # The last chunk may reach into the next window, where it has weights of 0.
        rest = runs.size % (_VECTOR // item)
        run = runs.size - rest + next(lanes for lanes in (0, 4, 8, 16) if lanes >= rest)
        inner = self._filter(
            layer,
            sums,
            _Source(Runs(1, 1, run, 0), pixels, runs.size, "0", pixel),
            self.unroll_bytes,
        )

        def emit(call: Call) -> list[str]:
            windows = f"const {data} *const windows[1] = {{(const {data} *){call.scratch}}};"
            return block("", [windows, *inner.emit(replace(call, inputs=["windows"]))])

        filtered = inner._replace(emit=emit, scratch=item * ((pixels - 1) * runs.size + run))
        return pack.then(filtered).looped("pixel", layer.pixels, pixels)

    def _filter(self, layer: Convolution, sums: Sums, source: _Source, unroll_bytes: int) -> Plan:
        runs, item, count = source.runs, layer.input.tensor.item_bytes, len(layer.weights)
        form, words = rounding_of(sums, layer.output.tensor.dtype.bits)
        results, chunks = count // layer.groups, _chunks(runs.run, _VECTOR // item)
        overlaps_little = results % 8 == 0 or (results > 64 and results % 8 > 4)
        together = 8 if source.pixels == 1 and overlaps_little else min(results, 4)
        last = chunks[-2:] if item * runs.run % _VECTOR else chunks[-1:]
        most = max(2 * unroll_bytes // _CHUNK_CODE // runs.runs, 1)
        routine = assemble(
            "helium/convolution",
            form=form,
            item=item,
            height=runs.height,
            runs=runs.runs,
            run_step=item * runs.run_step,
            whole_chunks=len(chunks) - len(last),
            last_chunks=tuple((item * offset, lanes) for offset, lanes in last),
            window_bytes=runs.height * runs.runs * sum(lanes for _, lanes in chunks),
            unroll=loop_size(len(chunks) - len(last), most),
            rows_unrolled=min(max(most // len(chunks), 1), _MOST_UNROLLED_ROWS),
            pixels=source.pixels,
            pixel_step=item * source.pixel_step,
            results=results,
            pixel_results=count,
            group=together,
        )

        def arguments(call: Call) -> list[object]:
            weights = layer.weights.reshape(count, -1)
            weights = np.pad(weights, [(0, 0), (0, runs.size - weights.shape[1])])
            channels = np.arange(0, count, results)[:, None, None] + overlapping(results, together)
            stream = _stream(
                _in_chunks(weights, runs, chunks), sums.bias, words, channels.reshape(-1, together)
            )
            return [
                call.inputs[0],
                in_group(layer, offset_by(call.outputs[0], count, source.pixel), count),
                in_group(layer, call.array("weights", stream), stream.size),
                source.offset,
            ]

        return calling(routine, arguments)


def _chunks(run: int, widest: int) -> list[tuple[int, int]]:
    """The offset and the lanes of each, for a run of at least 4."""
    most = next(lanes for lanes in (widest, 8, 4) if lanes <= run)
    chunks = [(offset, most) for offset in range(0, run - most + 1, most)]
    if rest := run % most:
        lanes = next(lanes for lanes in (4, 8, 16) if lanes >= rest)
        chunks.append((run - lanes, lanes))
    return chunks


def _in_chunks(weights: Array, runs: Runs, chunks: list[tuple[int, int]]) -> list[Array]:
    """For each chunk of the window, [channels, lanes]."""
    parts = []
    for run in weights.astype(np.int8).reshape(len(weights), -1, runs.run).swapaxes(0, 1):
        covered = 0
        for offset, lanes in chunks:
            parts.append(run[:, offset : offset + lanes].copy())
            parts[-1][:, : covered - offset] = 0
            covered = offset + lanes
    return parts


def _stream(chunks: list[Array], bias: Array, words: Array, channels: Array) -> Array:
    """For each row of `channels`, all that they need in the order of use."""
    lanes = np.pad(channels, [(0, 0), (0, -channels.shape[1] % 4)], "edge")
    vectors = words[lanes.reshape(len(lanes), -1, 4)].swapaxes(2, 3)
    products = [bias[lanes], *(chunk[channels] for chunk in chunks)]
    return as_words(*products, vectors) if channels.shape[1] > 4 else as_words(vectors, *products)
