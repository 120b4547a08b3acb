"""Writes dictionaries as FlatBuffer tables, with bulk data streamed after them.

The flatbuffers builder would hold all weights in memory, and takes a call for each field. Here a
table is one `struct.pack`. As there, the file grows from its end toward its start, and a position
is the distance back from the end of the tables.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Buffer
from circle_rewrite.schema import Schema
from circle_rewrite.support.limits import MAX_REPEATED_BYTES

ALIGNMENT = 16
WIDTHS = {code: struct.calcsize(code) for code in "?bBhHiIqQfd"}
_OFFSET = "offset"
# Shapes of results are never shared: TFLite Micro points into them, and some kernels write there.
_SHARED_SUFFIXES = ("Options", "QuantizationParameters")

_Slot = tuple[int, str]
"""A field's slot, and its struct code or _OFFSET."""
_Write = Callable[[Any], int]
"""Writes what a field points at, and returns its position."""


class Shared(tuple[Any, ...]):
    """Numbers that no runtime writes to, so that equal vectors are stored once."""

    __slots__ = ()


class _Field(NamedTuple):
    name: str
    default: Any
    slot: _Slot
    write: _Write | None
    union: str | None


class _Layout(NamedTuple):
    """How all tables with the same fields are stored."""

    vtable: int
    packer: struct.Struct
    alignment: int
    places: list[tuple[int, int]]
    """As stored: which of the present fields it is and, if that holds an offset, its own place."""


class Encoder:
    """Takes what `Decoder` gives. A `Buffer` is not copied: its vector is laid out in a tail
    after the tables, which is allowed because FlatBuffer offsets point forward."""

    def __init__(self, schema: Schema, shares_empty_strings: bool = False) -> None:
        self._schema = schema
        self._shares_empty_strings = shares_empty_strings
        self._parts: list[bytes] = []
        self._size = 0
        self._plans: dict[str, list[_Field]] = {}
        self._layouts: dict[tuple[_Slot, ...], _Layout] = {}
        self._shared: dict[Any, int] = {}
        self._repeated = 0
        self._tail: list[tuple[int, Buffer]] = []
        self._tail_size = 0

    def finish(self, table: str, fields: Mapping[str, Any], identifier: bytes) -> int:
        """Encode the root table, and return the size of the whole flatbuffer."""
        root = self._table(table, fields)
        start = self._reserve(8, ALIGNMENT)
        self._parts.append(struct.pack("<I4s", start - root, identifier))
        return self._size + self._tail_size

    def chunks(self) -> Iterator[bytes | memoryview]:
        yield from reversed(self._parts)
        written = 0
        for start, buffer in self._tail:
            yield bytes(start - 4 - written) + struct.pack("<I", buffer.size)
            yield from buffer.chunks()
            written = start + buffer.size

    def _reserve(self, size: int, alignment: int = 4) -> int:
        """The position of the next part. 8-byte numbers follow a 4-byte length or vtable offset."""
        lead = 4 if alignment == 8 else 0
        if padding := -(self._size + size - lead) % alignment:
            self._parts.append(bytes(padding))
        self._size += padding + size
        return self._size

    def _table(self, name: str, fields: Mapping[str, Any]) -> int:
        slots: list[_Slot] = []
        values: list[Any] = []
        for field, default, slot, write, union in self._plans.get(name) or self._plan(name):
            if (value := fields.get(field)) is None:
                continue
            if write:
                value = write(value)
            elif union:
                slots.append((slot[0] - 1, "B"))
                values.append(self._union_code(union, value[0]))
                value = self._subtable(*value)
            elif value == default:
                continue
            slots.append(slot)
            values.append(value)
        key = tuple(slots)
        layout = self._layouts.get(key) or self._layouts.setdefault(key, self._layout(key))
        vtable, packer, alignment, places = layout
        start = self._reserve(packer.size, alignment)
        stored = [start - place - values[i] if place else values[i] for i, place in places]
        self._parts.append(packer.pack(vtable - start, *stored))
        return start

    def _plan(self, name: str) -> list[_Field]:
        fields = self._schema.tables.get(name, ())
        # A union writes the slot before it too, with the code of the table that it holds.
        tags = {field.slot - 1 for field in fields if field.type[0] == "|"}
        self._plans[name] = [
            _Field(
                field,
                default,
                (slot, kind if kind in WIDTHS else _OFFSET),
                self._writer(kind),
                kind[1:] if kind[0] == "|" else None,
            )
            for slot, field, kind, default in fields
            if slot not in tags
        ]
        return self._plans[name]

    def _writer(self, kind: str) -> _Write | None:
        if kind in WIDTHS or kind[0] == "|":
            return None
        if kind == "string":
            return self._string
        if kind == "[B]":
            return self._in_tail
        if kind[0] == "[":
            return partial(self._numbers if kind[1:-1] in WIDTHS else self._tables, kind[1:-1])
        return partial(self._subtable, kind)

    def _layout(self, slots: Sequence[_Slot]) -> _Layout:
        """Widest fields first, which keeps each aligned without padding."""
        codes = ["I" if code is _OFFSET else code for _, code in slots]
        places, size = [], 4
        offsets = [0] * (max((number for number, _ in slots), default=-1) + 1)
        for index in sorted(range(len(slots)), key=lambda index: -WIDTHS[codes[index]]):
            number, code = slots[index]
            places.append((index, size if code is _OFFSET else 0))
            offsets[number] = size
            size += WIDTHS[codes[index]]
        vtable = struct.pack(f"<{len(offsets) + 2}H", 2 * len(offsets) + 4, size, *offsets)
        position = self._reserve(len(vtable), 2)
        self._parts.append(vtable)
        packer = struct.Struct("<i" + "".join(codes[index] for index, _ in places))
        return _Layout(position, packer, max([4, *map(WIDTHS.__getitem__, codes)]), places)

    def _union_code(self, union: str, table: str) -> int:
        if table.startswith(union + "#"):
            return int(table.partition("#")[2])
        if table not in self._schema.codes[union]:
            raise ModelError(f"this format has no {table}")
        return self._schema.codes[union][table]

    def _string(self, text: str) -> int:
        if self._shares_empty_strings and not text:
            return self._numbers("B", Shared(), end=b"\0")
        data = text.encode("utf-8", "surrogateescape")
        start = self._reserve(4 + len(data) + 1)
        self._parts.append(len(data).to_bytes(4, "little") + data + b"\0")
        return start

    def _numbers(self, code: str, numbers: Sequence[Any], end: bytes = b"") -> int:
        data = struct.pack(f"<I{len(numbers)}{code}", len(numbers), *numbers) + end
        is_shared = isinstance(numbers, Shared)
        if is_shared and (position := self._shared.get((code, data))):
            return position
        start = self._reserve(len(data), 8 if WIDTHS[code] == 8 else 4)
        self._parts.append(data)
        if is_shared:
            self._shared[code, data] = start
        return start

    def _tables(self, name: str, elements: Iterable[Mapping[str, Any]]) -> int:
        # Elements may come from a generator, so that only one is held at a time.
        tables = [self._table(name, fields) for fields in elements]
        start = self._reserve(4 + 4 * len(tables))
        offsets = (start - 4 * index - table for index, table in enumerate(tables, 1))
        self._parts.append(struct.pack(f"<{len(tables) + 1}I", len(tables), *offsets))
        return start

    def _subtable(self, name: str, fields: Mapping[str, Any]) -> int:
        if not name.endswith(_SHARED_SUFFIXES) or fields.get("details"):
            return self._table(name, fields)
        key = (name, *[fields.get(f.name, f.default) for f in self._schema.tables[name]])
        if position := self._shared.get(key):
            self._repeated += sum(len(part) for part in key if isinstance(part, tuple))
            if self._repeated < MAX_REPEATED_BYTES // 2:  # The reader has to accept the file.
                return position
        self._shared[key] = self._table(name, fields)
        return self._shared[key]

    def _in_tail(self, data: Buffer | bytes) -> int:
        buffer = data if isinstance(data, Buffer) else Buffer(bytes(data))
        start = aligned(self._tail_size + 4)
        self._tail.append((start, buffer))
        self._tail_size = start + buffer.size
        return 4 - start


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
