"""Convolutions and dense layers with Helium.

A run of the window is read in chunks of 16, 8 or 4 bytes. None reaches beyond the run: the last
one overlaps the one before, and has weights of 0 there.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from circle_rewrite.codegen.c.syntax import block
from circle_rewrite.codegen.kernels.cortex.assembly import assemble
from circle_rewrite.codegen.kernels.cortex.helium.lookup import then_looked_up
from circle_rewrite.codegen.kernels.cortex.helium.rounding import rounding_of
from circle_rewrite.codegen.kernels.cortex.planning import (
    Plan,
    PlannedKernel,
    calling,
    equal_parts,
    offset_by,
    overlapping,
)
from circle_rewrite.codegen.kernels.cortex.sums import Sums, as_words, sums_of
from circle_rewrite.codegen.kernels.cortex.windows import Runs
from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.layers import Convolution
from circle_rewrite.ir import Array

_VECTOR = 16
_CHUNK_CODE = 56
_PACKED_BYTES = 512
_MOST_RUNS, _MOST_UNROLLED_ROWS = 64, 16


def _chunks(run: int) -> list[tuple[int, int]]:
    """The offset and the lanes of each, for a run of at least 4."""
    most = next(lanes for lanes in (16, 8, 4) if lanes <= run)
    chunks = [(offset, most) for offset in range(0, run - most + 1, most)]
    if rest := run % most:
        lanes = next(lanes for lanes in (4, 8, 16) if lanes >= rest)
        chunks.append((run - lanes, lanes))
    return chunks


class HeliumConvolution(PlannedKernel[Convolution]):
    computes = Convolution

    def plans(self, layer: Convolution) -> Iterator[Plan]:
        if not (sums := sums_of(layer)):
            return
        runs, weights = Runs.of(layer), layer.weights.reshape(len(layer.weights), -1)
        group, depth = "group" if layer.groups > 1 else "0", layer.weights.shape[3]
        plans = []
        if runs.run >= 4 and runs.runs <= _MOST_RUNS:
            step, offset = layer.stride * layer.channels, offset_by("0", depth, group)
            direct = self._filter(layer, sums, weights, runs, layer.pixels, step, group)
            plans.append(direct(offset, "0"))
        if runs.run < _VECTOR:
            plans.append(self._packed(layer, sums, weights, runs, group))
        for plan in plans:
            yield then_looked_up(plan.looped("group", layer.groups), layer, layer.limits)

    def _packed(
        self, layer: Convolution, sums: Sums, weights: Array, runs: Runs, group: str
    ) -> Plan:
        """Some windows at a time are copied to the scratch, and filtered from there."""
        size, step = runs.size, layer.stride * layer.channels
        pixels = equal_parts(layer.pixels, max(_PACKED_BYTES // size, 4), 2)
        pixel = "pixel" if pixels < layer.pixels else "0"
        routine = assemble(
            "helium/pack_windows",
            **runs._asdict(),
            pixels=pixels,
            pixel_step=step,
            pitch=size,
            unroll=4,
        )
        offset = offset_by(offset_by("0", step, pixel), layer.weights.shape[3], group)
        pack = calling(routine, lambda call: [call.inputs[0], f"(int8_t *){call.scratch}", offset])
        # The last chunk may reach into the next window, where it has weights of 0.
        rest = size % _VECTOR
        run = size - rest + next(lanes for lanes in (0, 4, 8, 16) if lanes >= rest)
        padded = np.pad(weights, [(0, 0), (0, run - size)])
        inner = self._filter(layer, sums, padded, Runs(1, 1, run, 0), pixels, size, group)(
            "0", pixel
        )

        def emit(call: Call) -> list[str]:
            windows = f"const int8_t *const windows[1] = {{(const int8_t *){call.scratch}}};"
            return block("", [windows, *inner.emit(replace(call, inputs=["windows"]))])

        filtered = inner._replace(emit=emit, scratch=(pixels - 1) * size + run)
        return pack.then(filtered).looped("pixel", layer.pixels, pixels)

    def _filter(
        self,
        layer: Convolution,
        sums: Sums,
        weights: Array,
        runs: Runs,
        pixels: int,
        pixel_step: int,
        group: str,
    ) -> Callable[[str, str], Plan]:
        """From the C for the offset in the rows, and for the first pixel of the results."""
        form, words = rounding_of(sums, layer.output.tensor.dtype.bits)
        results, chunks = len(weights) // layer.groups, _chunks(runs.run)
        is_wide = pixels == 1 and (results % 8 == 0 or (results > 64 and results % 8 > 4))
        together = 8 if is_wide else min(results, 4)
        most = max(2 * self.unroll_bytes // _CHUNK_CODE // runs.runs, 1)
        last = chunks[-2:] if runs.run % _VECTOR else chunks[-1:]
        whole = len(chunks) - len(last)
        sizes = (size for size in range(1, max(whole, 1) + 1) if size + whole % size <= most)
        unroll = min(sizes, key=lambda size: (whole // size if whole > most else -size, size))
        rows_fit = min(most // len(chunks), _MOST_UNROLLED_ROWS)
        routine = assemble(
            "helium/convolution",
            form=form,
            height=runs.height,
            runs=runs.runs,
            run_step=runs.run_step,
            whole_chunks=whole,
            last_chunks=tuple(last),
            window_bytes=runs.height * runs.runs * sum(lanes for _, lanes in chunks),
            unroll=unroll,
            rows_unrolled=max(rows_fit, 1),
            pixels=pixels,
            pixel_step=pixel_step,
            results=results,
            pixel_results=len(weights),
            group=together,
        )

        def plan(offset: str, pixel: str) -> Plan:
            def arguments(call: Call) -> list[object]:
                within = overlapping(results, together)
                channels = np.concatenate(
                    [first + within for first in range(0, len(weights), results)]
                )
                stream = _stream(_in_chunks(weights, runs, chunks), sums.bias, words, channels)
                return [
                    call.inputs[0],
                    offset_by(offset_by(call.outputs[0], len(weights), pixel), results, group),
                    offset_by(call.array("weights", stream), stream.size // layer.groups, group),
                    offset,
                ]

            return calling(routine, arguments)

        return plan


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
