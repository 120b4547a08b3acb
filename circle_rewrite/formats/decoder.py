"""Reads FlatBuffer tables into dictionaries, checking every offset and length.

Generated bindings do neither, and drop fields that they do not know without a word.
"""

import mmap
import struct
from typing import Any, NamedTuple

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Buffer
from circle_rewrite.ir.buffer import release_pages
from circle_rewrite.schema import Field, Schema

_UINT32 = struct.Struct("<I")
_INT32 = struct.Struct("<i")
_SCALARS = {code: struct.Struct("<" + code) for code in "?bBhHiIqQfd"}
_LARGE_VECTOR = 1 << 20


class _Layout(NamedTuple):
    """What one vtable says of one kind of table."""

    defaults: dict[str, Any]
    scalars: list[tuple[str, int, struct.Struct]]
    references: list[tuple[str, int, str]]
    size: int


class Decoder:
    """Scalars decode to themselves, byte vectors to `Buffer`, other vectors to tuples, tables to
    dictionaries, and unions to (table name, dictionary). Shared tables decode to one object."""

    def __init__(self, data: bytes | mmap.mmap, schema: Schema) -> None:
        self.extent = 0
        """Where the last byte that belongs to the flatbuffer ends."""
        self._data = data
        self._size = len(data)
        self._schema = schema
        self._layouts: dict[tuple[str, int], _Layout] = {}
        self._shared: dict[tuple[str, int], dict[str, Any]] = {}
        # Parts can be shared, so a small file could otherwise unfold into a huge model.
        self._budget = 4 * len(data) + 4096

    def root(self, table: str) -> dict[str, Any]:
        return self._table(table, self._follow(0))

    def span(self, start: int, size: int) -> Buffer:
        self._check(start, size)
        return Buffer(self._data, start, size)

    def _check(self, start: int, size: int) -> None:
        end = start + size
        if start < 0:
            raise ModelError("the file is damaged: an offset points before its start")
        if end > self.extent:
            if end > self._size:
                raise ModelError(
                    f"the file is truncated or damaged: it has {self._size:,} bytes "
                    f"and refers to byte {end:,}"
                )
            self.extent = end

    def _spend(self, amount: int) -> None:
        self._budget -= amount
        if self._budget < 0:
            raise ModelError("the file is damaged: its parts overlap")

    def _follow(self, position: int) -> int:
        self._check(position, 4)
        target: int = position + _UINT32.unpack_from(self._data, position)[0]
        return target

    def _table(self, name: str, position: int) -> dict[str, Any]:
        data = self._data
        self._check(position, 4)
        self._spend(4)
        key = name, position - _INT32.unpack_from(data, position)[0]
        layout = self._layouts.get(key) or self._layouts.setdefault(key, self._layout(*key))
        self._check(position, layout.size)
        fields = layout.defaults.copy()
        for field, offset, scalar in layout.scalars:
            fields[field] = scalar.unpack_from(data, position + offset)[0]
        for field, offset, kind in layout.references:
            target = position + offset + _UINT32.unpack_from(data, position + offset)[0]
            if kind[0] == "|":
                fields[field] = self._union(kind[1:], fields[field + "_type"], target)
            else:
                fields[field] = self._reference(kind, target)
        return fields

    def _layout(self, name: str, vtable: int) -> _Layout:
        self._check(vtable, 4)
        vtable_size, table_size = struct.unpack_from("<2H", self._data, vtable)
        self._check(vtable, vtable_size)
        self._spend(vtable_size)
        offsets = struct.unpack_from(f"<{max(vtable_size // 2 - 2, 0)}H", self._data, vtable + 4)
        fields: list[Field] = self._schema.tables.get(name, [])
        known_slots = fields[-1].slot + 1 if fields else 0
        for slot in range(known_slots, len(offsets)):
            if offsets[slot]:
                raise ModelError(
                    f"{name} has a field in slot {slot} that this version does not know and "
                    "would lose: the file uses a newer schema, or is damaged"
                )
        scalars, references, size = [], [], 4
        for slot, field, kind, _ in fields:
            if slot >= len(offsets) or not (offset := offsets[slot]):
                continue
            if name == "RandomOptions" and _room(offset, (*offsets, table_size)) < 8:
                kind = "i"  # Its seeds had 32 bits at first, and were widened in place.
            if scalar := _SCALARS.get(kind):
                scalars.append((field, offset, scalar))
            else:
                references.append((field, offset, kind))
            size = max(size, offset + (scalar or _UINT32).size)
        return _Layout({field.name: field.default for field in fields}, scalars, references, size)

    def _union(self, union: str, code: int, position: int) -> tuple[str, dict[str, Any]] | None:
        if code == 0:
            return None
        table = self._schema.names[union].get(code) or f"{union}#{code}"
        return table, self._reference(table, position)

    def _reference(self, kind: str, position: int) -> Any:
        if kind != "string" and kind[0] != "[":
            if (key := (kind, position)) not in self._shared:
                self._shared[key] = self._table(kind, position)
            return self._shared[key]
        self._check(position, 4)
        count, start = _UINT32.unpack_from(self._data, position)[0], position + 4
        if kind == "[B]":
            if count > _LARGE_VECTOR:
                release_pages(self._data)  # Reading the length can map megabytes around it.
            return self.span(start, count)
        self._check(start, count + 1 if kind == "string" else count)
        self._spend(count)
        if kind == "string":
            return self._data[start : start + count].decode("utf-8", "surrogateescape")
        element = kind[1:-1]
        self._check(start, count * _SCALARS.get(element, _UINT32).size)
        if element in _SCALARS:
            return struct.unpack_from(f"<{count}{element}", self._data, start)
        offsets = enumerate(struct.unpack_from(f"<{count}I", self._data, start))
        return tuple(self._table(element, start + 4 * index + offset) for index, offset in offsets)


def _room(offset: int, boundaries: tuple[int, ...]) -> int:
    return min((other - offset for other in boundaries if other > offset), default=0)
