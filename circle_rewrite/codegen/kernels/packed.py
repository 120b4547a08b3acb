"""Convolutions and dense layers whose weights are stored packed.

A few channels at a time, a slice, are unpacked into the scratch, right in the order in which the
core's own kernel reads them. A filter of mostly zeros can also be lists, which need no scratch.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.packed_weights import tables_of
from circle_rewrite.codegen.c.indices import narrowest
from circle_rewrite.codegen.c.syntax import block, literal, loop, sum_of
from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.kernels.plans import Plan, offset_by, overlapping
from circle_rewrite.codegen.layers import Convolution
from circle_rewrite.ir import Array

_BLOCK = 32
"""The weights in one round of the functions of `packed.c`."""


class Field(NamedTuple):
    """A word for each channel, such as its bias. In a group, they start at `first`."""

    numbers: Array
    first: int
    step: int = 1


class Slice(NamedTuple):
    """A kernel's way to compute `size` channels, from groups of words that are its second input."""

    plan: Plan
    size: int
    together: int
    """The channels of a group: 1, 2 or 4."""
    weights: Array
    """[channels, weights]. In a group the channels take turns, each for `unit` bytes."""
    unit: int
    start: int
    """The word at which a group's weights start."""
    words: int
    """Of a group."""
    fields: Sequence[Field]


class Indexed(NamedTuple):
    """Weights as entries of tables, or without any, as distances from the least."""

    indices: Array
    """[groups, weights of a group]"""
    unit: int
    tables: Array | None
    """[groups, channels of a group, entries], or [1, 1, entries]."""
    least: int = 0

    @property
    def bits(self) -> int:
        return max(int(self.indices.max()), 1).bit_length()

    @property
    def has_own_tables(self) -> bool:
        return self.tables is not None and self.tables.shape[1] > 1

    def in_lanes(self, lanes: int) -> Array:
        """[groups, bytes]. Each of the lanes has its own stream of bits, the lowest first."""
        count, size = self.indices.shape
        indices = np.pad(self.indices, [(0, 0), (0, -size % max(8 * lanes, _BLOCK))])
        indices = indices.reshape(count, -1, 1, lanes)
        bits = np.unpackbits(indices, axis=2, count=self.bits, bitorder="little")
        bits = bits.reshape(count, -1, lanes)
        return np.packbits(bits, axis=1, bitorder="little").reshape(count, -1)


class Bundle(NamedTuple):
    """A C function like `add_bundle`. Its instructions are with the loop around it."""

    function: str
    lanes: int
    instructions: float


class Slicing(ABC):
    """A kernel for convolutions that can also work from the scratch."""

    @abstractmethod
    def slices(self, layer: Convolution) -> Iterator[Slice]: ...

    def finished(self, plan: Plan, layer: Convolution) -> Plan:
        """With what is left to do for a whole row."""
        return plan

    def unpacking(self, indexed: Indexed) -> Plan:
        """Writes the weights of `group` to its output. Its scratch is the bytes that it writes."""
        bits, tables = indexed.bits, indexed.tables
        if tables is None:
            split = bits - math.gcd(bits, 8)  # Of eight indices, these lie in two bytes.
            packed, costs = indexed.in_lanes(4), (35 + bits + 3.5 * split, 164 + 15 * split)
            return _in_blocks("unpack_range", packed, lambda call: indexed.least, *costs, BITS=bits)
        return _in_blocks(
            "unpack_tables",
            indexed.in_lanes(1).view("<u4").astype(np.uint32),
            lambda call: of_group(call, "tables", tables),
            98 + 3 * bits,
            420,
            BITS=bits,
            TABLES=tables.shape[1],
            ENTRIES=tables.shape[2] * indexed.has_own_tables,
            UNIT=indexed.unit,
        )

    def bundle(self, layer: Convolution) -> Bundle:
        return Bundle("add_bundle", 4, 20.5)


def slice_sizes(layer: Convolution) -> list[int]:
    return [size for size in (1, 2, 4, 8, 16) if size <= len(layer.weights)]


def of_group(call: Call, role: str, numbers: Array) -> str:
    """C for the numbers of `group`, unless all share theirs."""
    return offset_by(call.array(role, numbers), numbers[0].size * (len(numbers) > 1), "group")


def is_packable(layer: Convolution) -> bool:
    """A quick test of whether any form is smaller than the weights."""
    rows = layer.weights.reshape(len(layer.weights), -1)
    (count, size), entries = rows.shape, tables_of(rows)[0].shape[1]
    bits = (entries - 1).bit_length()
    has_few = count * (entries + size * bits / 8) < rows.size or len(np.unique(rows)) <= 128
    return layer.groups == 1 and (has_few or 8 * int(np.count_nonzero(rows)) < 7 * rows.size)


def sliced_plans(kernel: Slicing, layer: Convolution) -> dict[str, list[Plan]]:
    """For each form that the weights allow. The code of a plan includes its packed weights."""
    found: dict[str, list[Plan]] = {}
    forms: dict[tuple[int, ...], dict[str, Plan]] = {}
    for each in kernel.slices(layer):
        channels = overlapping(len(layer.weights), each.size).reshape(-1, each.together)
        if (key := (*channels.shape, int(channels.sum()), each.unit)) not in forms:
            forms[key] = _forms(kernel, each.weights[channels], each.unit)
        for form, unpack in forms[key].items():
            plan = _in_slices(layer, each, channels, unpack)
            found.setdefault(form, []).append(kernel.finished(plan, layer))
    return found


def _forms(kernel: Slicing, weights: Array, unit: int) -> dict[str, Plan]:
    """For weights of [groups, channels, weights]."""
    groups, together, _ = weights.shape

    def in_turns(numbers: Array) -> Array:
        return numbers.reshape(groups, together, -1, unit).swapaxes(1, 2).reshape(groups, -1)

    least, forms = int(weights.min()), {}
    distances = in_turns(weights.view(np.uint8) - np.uint8(least % 256))
    candidates = {"plain bits": Indexed(distances, unit, None, least)}
    for form, shape in (("a table", (1, 1)), ("tables", (groups, together))):
        tables, indices = tables_of(weights.reshape(shape[0] * shape[1], -1))
        candidates[form] = Indexed(in_turns(indices), unit, tables.reshape(*shape, -1))
    most = weights.size
    for form, indexed in candidates.items():  # Each is slower than the one before, or as fast.
        entries = 0 if indexed.tables is None else indexed.tables.size
        if (stored := weights.size * indexed.bits // 8 + entries) < most:
            plan, most = kernel.unpacking(indexed), stored
            forms[form] = plan._replace(code=plan.code + entries)
    if np.count_nonzero(weights) + weights.size // 8 < most:
        forms["a mask"] = _masked(in_turns(weights))
    return forms


def _masked(weights: Array) -> Plan:
    is_kept = weights != 0
    counts = is_kept.sum(axis=1)

    def values(call: Call) -> str:
        kept = call.array("values", np.append(weights[is_kept], np.int8(0)))
        return f"{kept} + {_entry(call, 'starts', np.cumsum(counts) - counts, 'group')}"

    masks, share = Indexed(is_kept.view(np.uint8), 1, None).in_lanes(1), float(is_kept.mean())
    each = 4 * (10 + 26 * (1 - (1 - share) ** 8) + 8 * share)
    plan = _in_blocks("unpack_mask", masks, values, each, 116, BITS=1)
    return plan._replace(code=plan.code + int(counts.sum()))


def _in_blocks(
    name: str, packed: Array, last: Callable[[Call], object], each: float, code: int, **words: int
) -> Plan:
    """A call of a function of `packed.c`, which takes `each` instructions for a block."""
    blocks = packed[0].nbytes * 8 // words["BITS"] // _BLOCK

    def emit(call: Call) -> list[str]:
        arguments = of_group(call, "indices", packed), call.outputs[0], blocks, last(call)
        return [call.given(**words).of(name, *arguments, size=code)]

    return Plan(20 + blocks * each, emit, code + packed.nbytes, 24, blocks * _BLOCK)


def _entry(call: Call, role: str, numbers: Array, index: str) -> str:
    """C for one of these words, which are stored in as few bytes as they need."""
    numbers = numbers.astype(np.int32).astype(np.int64)
    if (numbers == numbers[0]).all():
        return literal(numbers[0])
    return f"{call.array(role, narrowest(numbers))}[{index}]"


def _in_slices(layer: Convolution, part: Slice, channels: Array, unpack: Plan) -> Plan:
    count, size, together = len(layer.weights), part.size, part.together
    groups, slices = size // together, -(-count // size)
    # A block that the weights do not fill reaches beyond them, so the fields are written last.
    last = max(4 * part.words, 4 * part.start + unpack.scratch)
    held = -(-(4 * part.words * (groups - 1) + last) // 8) * 8

    def emit(call: Call) -> list[str]:
        entries = [
            f"to[{sum_of((first, ''), (step, 'i'))}] = (uint32_t)"
            f"{_entry(call, 'words', numbers[channels.ravel()], f'group * {together} + i')};"
            for numbers, first, step in part.fields
        ]
        group = [
            *unpack.emit(replace(call, outputs=[sum_of((1, "to"), (part.start, ""))])),
            *(loop("i", together, entries) if entries else ()),
        ]
        first = f"slice * {size}"
        if count % size:
            first = f"slice < {slices - 1} ? {first} : {count - size}"
        inner = replace(
            call,
            inputs=[call.inputs[0], "stream"],
            outputs=[f"{call.outputs[0]} + first"],
            scratch=f"({call.scratch} + {held})",
        )
        each = f"int32_t group = slice * {groups}; group < (slice + 1) * {groups}"
        body = [
            f"const int32_t first = {first};",
            f"uint32_t *stream = (uint32_t *){call.c('row_at')}({call.scratch}), *to = stream;",
            *block(f"for ({each}; group++, to += {part.words})", group),
            *part.plan.emit(inner),
        ]
        return loop("slice", slices, body)

    fields = len(part.fields)
    group = unpack.instructions + 6 + together * (2 + 3 * fields)
    return Plan(
        slices * (10 + groups * group + part.plan.instructions),
        emit,
        part.plan.code + unpack.code + 2 * fields * channels.size,
        part.plan.inline_code + unpack.inline_code + 60 + 18 * fields,
        held + part.plan.scratch,
    )
