"""Writes dictionaries as FlatBuffer tables, with bulk data streamed behind them.

The flatbuffers builder would hold all weights in memory, and takes a call for each field. Here a
table is one `struct.pack`. As there, the file grows from its end toward its start, and a position
is the distance back from the end of the tables.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Buffer
from circle_rewrite.schema import Schema

ALIGNMENT = 16
_WIDTHS = {code: struct.calcsize(code) for code in "?bBhHiIqQfd"}
_OFFSET = "offset"
# Tensor shapes are never shared: TFLite Micro points into them, and some kernels write there.
_SHARED_SUFFIXES = ("Options", "QuantizationParameters")

_Slot = tuple[int, str]
"""A field's slot, and its struct code or _OFFSET."""


class _Layout(NamedTuple):
    """How all tables with the same fields are stored."""

    vtable: int
    packer: struct.Struct
    alignment: int
    places: list[tuple[_Slot, int]]


class Encoder:
    """Takes what `Decoder` gives. A `Buffer` is not copied: its vector is laid out in a tail
    behind the tables, which is allowed because FlatBuffer offsets point forward."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._parts: list[bytes] = []
        self._size = 0
        self._layouts: dict[tuple[_Slot, ...], _Layout] = {}
        self._shared: dict[Any, int] = {}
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
        present: dict[_Slot, Any] = {}
        for slot, field, kind, default in self._schema.tables.get(name, ()):
            value = fields.get(field)
            if value is None:
                continue
            if kind in _WIDTHS:
                if value != default:
                    present[slot, kind] = value
            elif kind[0] == "|":
                present[slot - 1, "B"] = self._union_code(kind[1:], value[0])
                present[slot, _OFFSET] = self._reference(*value)
            else:
                present[slot, _OFFSET] = self._reference(kind, value)
        slots = tuple(present)
        layout = self._layouts.get(slots) or self._layouts.setdefault(slots, self._layout(slots))
        start = self._reserve(layout.packer.size, layout.alignment)
        values = [
            start - place - present[slot] if slot[1] is _OFFSET else present[slot]
            for slot, place in layout.places
        ]
        self._parts.append(layout.packer.pack(layout.vtable - start, *values))
        return start

    def _layout(self, slots: Sequence[_Slot]) -> _Layout:
        """Widest fields first, which keeps each aligned without padding."""
        codes = {slot: "I" if slot[1] is _OFFSET else slot[1] for slot in slots}
        places, size = [], 4
        offsets = [0] * (max((number for number, _ in slots), default=-1) + 1)
        for slot in sorted(slots, key=lambda slot: -_WIDTHS[codes[slot]]):
            places.append((slot, size))
            offsets[slot[0]] = size
            size += _WIDTHS[codes[slot]]
        vtable = struct.pack(f"<{len(offsets) + 2}H", 2 * len(offsets) + 4, size, *offsets)
        position = self._reserve(len(vtable), 2)
        self._parts.append(vtable)
        packer = struct.Struct("<i" + "".join(codes[slot] for slot, _ in places))
        return _Layout(
            position, packer, max([4, *map(_WIDTHS.__getitem__, codes.values())]), places
        )

    def _union_code(self, union: str, table: str) -> int:
        if table.startswith(union + "#"):
            return int(table.partition("#")[2])
        if table not in self._schema.codes[union]:
            raise ModelError(f"this format has no {table}")
        return self._schema.codes[union][table]

    def _reference(self, kind: str, value: Any) -> int:
        if kind == "string":
            text = value.encode("utf-8", "surrogateescape")
            return self._vector(len(text), text + b"\0")
        if kind == "[B]":
            return self._in_tail(value if isinstance(value, Buffer) else Buffer(bytes(value)))
        if kind[0] != "[":
            return self._subtable(kind, value)
        element = kind[1:-1]
        if element in _WIDTHS:
            data = struct.pack(f"<{len(value)}{element}", *value)
            return self._vector(len(value), data, max(_WIDTHS[element], 4))
        # Elements may come from a generator, so that only one is held at a time.
        tables = [self._table(element, fields) for fields in value]
        start = self._reserve(4 + 4 * len(tables))
        offsets = (start - 4 * index - table for index, table in enumerate(tables, 1))
        self._parts.append(struct.pack(f"<{len(tables) + 1}I", len(tables), *offsets))
        return start

    def _vector(self, length: int, data: bytes, alignment: int = 4) -> int:
        start = self._reserve(4 + len(data), alignment)
        self._parts.append(length.to_bytes(4, "little") + data)
        return start

    def _subtable(self, name: str, fields: Mapping[str, Any]) -> int:
        if not name.endswith(_SHARED_SUFFIXES) or fields.get("details"):
            return self._table(name, fields)
        key = (name, *[fields.get(f.name, f.default) for f in self._schema.tables[name]])
        if key not in self._shared:
            self._shared[key] = self._table(name, fields)
        return self._shared[key]

    def _in_tail(self, buffer: Buffer) -> int:
        start = aligned(self._tail_size + 4)
        self._tail.append((start, buffer))
        self._tail_size = start + buffer.size
        return 4 - start


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
