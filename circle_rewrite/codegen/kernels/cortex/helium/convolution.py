"""Convolutions and dense layers with Helium.

A run of the window is read in chunks of 16, 8 or 4 elements. None reaches beyond the run: the last
one overlaps the one before, and has weights of 0 there.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.c.syntax import block, c_type
from circle_rewrite.codegen.kernels.cortex.assembly import assemble
from circle_rewrite.codegen.kernels.cortex.groups import group_offset, in_groups
from circle_rewrite.codegen.kernels.cortex.helium.lookup import then_limited
from circle_rewrite.codegen.kernels.cortex.helium.rounding import Form, rounding_of
from circle_rewrite.codegen.kernels.cortex.planning import (
    PlannedKernel,
    calling,
    equal_parts,
    loop_size,
)
from circle_rewrite.codegen.kernels.cortex.sums import as_words, sums_of
from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.kernels.packed import (
    Bundle,
    Field,
    Indexed,
    Slice,
    Slicing,
    of_group,
    slice_sizes,
)
from circle_rewrite.codegen.kernels.plans import Plan, offset_by, overlapping
from circle_rewrite.codegen.layers import Convolution, Runs
from circle_rewrite.ir import Array

_VECTOR = 16
_CHUNK_CODE = 56
_PACKED_BYTES = 512
_MOST_RUNS, _MOST_UNROLLED_ROWS = 64, 16


class _Source(NamedTuple):
    """The windows that a routine reads, in the rows or packed. Sizes count elements."""

    runs: Runs
    chunks: list[tuple[int, int]]
    pixels: int
    pixel_step: int
    offset: str
    """C for where the first begins."""
    pixel: str = "0"
    """C for the pixel of its results."""


class _Results(NamedTuple):
    """The channels that a routine computes, and how many of them at a time."""

    form: Form
    size: int
    together: int


class HeliumConvolution(PlannedKernel[Convolution], Slicing):
    computes = Convolution

    def plans(self, layer: Convolution) -> Iterator[Plan]:
        if not (sums := sums_of(layer)):
            return
        runs, item = Runs.of(layer), layer.input.tensor.item_bytes
        form, words = rounding_of(sums, layer.output.tensor.dtype.bits)
        results = len(layer.weights) // layer.groups
        overlaps_little = results % 8 == 0 or (results > 64 and results % 8 > 4)
        together = 8 if layer.pixels == 1 and overlaps_little else min(results, 4)
        shape, found = _Results(form, results, together), []
        if runs.run >= 4 and runs.runs <= _MOST_RUNS:
            source = _in_rows(layer, _chunks(runs.run, _VECTOR // item))
            found += [(_filter(layer, shape, source, size), source) for size in self.unrolls]
        if runs.run * item < _VECTOR:
            found.append(self._through_scratch(layer, shape, runs))
        firsts = np.arange(0, len(layer.weights), results)[:, None, None]
        channels = (firsts + overlapping(results, together)).reshape(-1, together)
        for plan, source in found:
            stream = partial(_stream, layer, source, sums.bias, words, channels)
            yield self.finished(in_groups(plan, layer, stream), layer)

    def slices(self, layer: Convolution) -> Iterator[Slice]:
        """All chunks have the same lanes here. Fewer of them overlap less."""
        runs, widest = Runs.of(layer), _VECTOR // layer.input.tensor.item_bytes
        if runs.runs > _MOST_RUNS or not (sums := sums_of(layer)):
            return
        form, words = rounding_of(sums, layer.output.tensor.dtype.bits)
        fields = [Field(each, 4 * n) for n, each in enumerate([*words.T, sums.bias])]
        for lanes in (each for each in (16, 8, 4) if each <= min(widest, runs.run)):
            starts = overlapping(runs.run, lanes)[:, 0].tolist()
            source = _in_rows(layer, [(start, lanes) for start in starts])
            weights = np.concatenate(_in_chunks(layer, source), axis=1)
            for size, unroll_bytes in product(slice_sizes(layer)[:3], self.unrolls):
                plan = _filter(layer, _Results(form, size, size), source, unroll_bytes)
                start, end = 4 * len(fields), 4 * len(fields) + size * weights.shape[1] // 4
                yield Slice(plan, size, size, weights, lanes, start, end, fields)
            if runs.run % lanes == 0:
                break

    def finished(self, plan: Plan, layer: Convolution) -> Plan:
        return then_limited(plan, layer)

    def unpacking(self, indexed: Indexed) -> Plan:
        if indexed.has_own_tables and indexed.unit != _VECTOR:
            return super().unpacking(indexed)
        packed, tables = indexed.in_lanes(_VECTOR), indexed.tables
        blocks = packed.shape[1] // _VECTOR // indexed.bits
        routine = assemble(
            "helium/unpack",
            bits=indexed.bits,
            blocks=blocks,
            entries=0 if tables is None else tables.shape[2],
            tables=0 if tables is None else tables.shape[1],
        )

        def arguments(call: Call) -> list[object]:
            last = indexed.least if tables is None else of_group(call, "tables", tables)
            return [of_group(call, "indices", packed), call.outputs[0], blocks, last]

        plan = calling(routine, arguments, 8 * _VECTOR * blocks)
        return plan._replace(code=plan.code + packed.nbytes)

    def bundle(self, layer: Convolution) -> Bundle:
        is_byte = layer.input.tensor.item_bytes == 1
        return Bundle("add_bundle_helium", _VECTOR, 10.5) if is_byte else super().bundle(layer)

    def _through_scratch(
        self, layer: Convolution, results: _Results, runs: Runs
    ) -> tuple[Plan, _Source]:
        """Some windows at a time are copied to the scratch, and filtered from there."""
        item, data = layer.input.tensor.item_bytes, c_type(layer.input.tensor.dtype)
        pixels = equal_parts(layer.pixels, max(_PACKED_BYTES // (item * runs.size), 4), 2)
        pixel = "pixel" if pixels < layer.pixels else "0"
        step = item * layer.stride * layer.channels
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
        chunks = _chunks(run, _VECTOR // item)
        source = _Source(Runs(1, 1, run, 0), chunks, pixels, runs.size, "0", pixel)
        inner = _filter(layer, results, source, self.unroll_bytes)

        def emit(call: Call) -> list[str]:
            windows = f"const {data} *const windows[1] = {{(const {data} *){call.scratch}}};"
            inputs = ["windows", call.inputs[1]]
            return block("", [windows, *inner.emit(replace(call, inputs=inputs))])

        filtered = inner._replace(emit=emit, scratch=item * ((pixels - 1) * runs.size + run))
        return pack.then(filtered).looped("pixel", layer.pixels, pixels), source


def _in_rows(layer: Convolution, chunks: list[tuple[int, int]]) -> _Source:
    step = layer.stride * layer.channels
    return _Source(Runs.of(layer), chunks, layer.pixels, step, group_offset(layer))


def _filter(layer: Convolution, results: _Results, source: _Source, unroll_bytes: int) -> Plan:
    """The stream is its second input."""
    (runs, chunks, *_), item, count = source, layer.input.tensor.item_bytes, len(layer.weights)
    last = chunks[-2:] if item * runs.run % _VECTOR else chunks[-1:]
    most = max(2 * unroll_bytes // _CHUNK_CODE // runs.runs, 1)
    routine = assemble(
        "helium/convolution",
        form=results.form,
        item=item,
        height=runs.height,
        runs=runs.runs,
        run_step=item * runs.run_step,
        whole_chunks=len(chunks) - len(last),
        whole_lanes=chunks[0][1],
        last_chunks=tuple((item * offset, lanes) for offset, lanes in last),
        window_bytes=runs.height * runs.runs * sum(lanes for _, lanes in chunks),
        unroll=loop_size(len(chunks) - len(last), most),
        rows_unrolled=min(max(most // len(chunks), 1), _MOST_UNROLLED_ROWS),
        pixels=source.pixels,
        pixel_step=item * source.pixel_step,
        results=results.size,
        pixel_results=count,
        group=results.together,
    )

    def arguments(call: Call) -> list[object]:
        out = offset_by(call.outputs[0], count, source.pixel)
        return [call.inputs[0], out, call.inputs[1], source.offset]

    return calling(routine, arguments)


def _chunks(run: int, widest: int) -> list[tuple[int, int]]:
    """The offset and the lanes of each, for a run of at least 4."""
    most = next(lanes for lanes in (widest, 8, 4) if lanes <= run)
    chunks = [(offset, most) for offset in range(0, run - most + 1, most)]
    if rest := run % most:
        lanes = next(lanes for lanes in (4, 8, 16) if lanes >= rest)
        chunks.append((run - lanes, lanes))
    return chunks


def _in_chunks(layer: Convolution, source: _Source) -> list[Array]:
    """For each chunk of the window, [channels, lanes]."""
    (runs, chunks, *_), parts = source, []
    weights = layer.weights.reshape(len(layer.weights), -1)
    weights = np.pad(weights, [(0, 0), (0, runs.size - weights.shape[1])])
    for run in weights.astype(np.int8).reshape(len(weights), -1, runs.run).swapaxes(0, 1):
        covered = 0
        for offset, lanes in chunks:
            parts.append(run[:, offset : offset + lanes].copy())
            parts[-1][:, : covered - offset] = 0
            covered = offset + lanes
    return parts


def _stream(
    layer: Convolution, source: _Source, bias: Array, words: Array, channels: Array
) -> Array:
    """For each row of `channels`, all that they need in the order of use."""
    lanes = np.pad(channels, [(0, 0), (0, -channels.shape[1] % 4)], "edge")
    vectors = words[lanes.reshape(len(lanes), -1, 4)].swapaxes(2, 3)
    products = [bias[lanes], *(chunk[channels] for chunk in _in_chunks(layer, source))]
    return as_words(*products, vectors) if channels.shape[1] > 4 else as_words(vectors, *products)
