"""Reads FlatBuffer tables into dictionaries, checking every offset and length.

Generated bindings do neither, and drop fields that they do not know without a word.
"""

import mmap
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from circle_rewrite.errors import ModelError
from circle_rewrite.formats.encoder import WIDTHS
from circle_rewrite.ir import Buffer
from circle_rewrite.ir.buffer import release_pages
from circle_rewrite.schema import Field, Schema
from circle_rewrite.support import limits

_UINT32 = struct.Struct("<I")
_INT32 = struct.Struct("<i")
_LARGE_VECTOR = 1 << 20
_COUNTED = {
    "SubGraph": ("subgraphs", limits.MAX_SUBGRAPHS),
    "Operator": ("operators", limits.MAX_OPERATORS),
    "Tensor": ("tensors", limits.MAX_TENSORS),
}


_Read = Callable[[int], Any]


class _Layout(NamedTuple):
    """What one vtable says of one kind of table."""

    defaults: dict[str, Any]
    names: list[str]
    """The fields that are present, in the order in which `packer` reads them."""
    packer: struct.Struct
    references: list[tuple[str, int, _Read]]
    """The fields that only point at their contents, each with its offset in the table."""
    unions: list[tuple[str, str]]


class Decoder:
    """Scalars decode to themselves, byte vectors to `Buffer`, other vectors to tuples, tables to
    dictionaries, and unions to (table name, dictionary). Shared tables decode to one object."""

    def __init__(self, data: bytes | mmap.mmap, schema: Schema) -> None:
        self.extent = 0
        """Where the last byte that belongs to the flatbuffer ends."""
        self.shares_vectors = False
        """Whether two tables point at one vector of 64-bit integers, as zero points are."""
        self._long_vectors: set[int] = set()
        self._data = data
        self._size = len(data)
        self._schema = schema
        self._layouts: dict[tuple[str, int], _Layout] = {}
        self._shared: dict[tuple[str, int], tuple[dict[str, Any], int]] = {}
        """Each table, and what it cost."""
        self._counts = dict.fromkeys(_COUNTED, 0)
        # Parts can be shared, so a small file could otherwise unfold into a huge model.
        self._budget = 4 * len(data) + 4096
        self._unfolded = 0

    def root(self, table: str) -> dict[str, Any]:
        return self._table(table, self._number(0))

    def span(self, start: int, size: int) -> Buffer:
        self._check(start + size)
        self.unfold(size)
        return Buffer(self._data, start, size)

    def unfold(self, size: int) -> None:
        """Count data that is free to decode, but is compared or written once for each use."""
        self._unfolded += size
        if self._unfolded > 4 * self._size + limits.MAX_REPEATED_BYTES:
            raise ModelError("its parts overlap, and unfold past the limit on shared data")

    def _check(self, end: int, cost: int = 0) -> None:
        """The file has to reach to `end`, and `cost` counts against the budget."""
        if end > self.extent:
            if end > self._size:
                raise ModelError(
                    f"the file is truncated or damaged: it has {self._size:,} bytes "
                    f"and refers to byte {end:,}"
                )
            self.extent = end
        self._budget -= cost
        if self._budget < 0:
            raise ModelError("the file is damaged: its parts overlap")

    def _number(self, position: int, scalar: struct.Struct = _UINT32) -> int:
        if position + 4 > self.extent:
            self._check(position + 4)
        return scalar.unpack_from(self._data, position)[0]

    def _table(self, name: str, position: int) -> dict[str, Any]:
        key = name, position - self._number(position, _INT32)
        layout = self._layouts.get(key) or self._layouts.setdefault(key, self._layout(*key))
        defaults, names, packer, references, unions = layout
        self._check(position + packer.size, cost=4)
        fields = defaults.copy()
        fields.update(zip(names, packer.unpack_from(self._data, position), strict=False))
        for field, offset, read in references:
            fields[field] = read(position + offset + fields[field])
        for field, union in unions:
            fields[field] = self._union(union, fields[field + "_type"], fields[field])
        return fields

    def _layout(self, name: str, vtable: int) -> _Layout:
        fields = self._schema.tables.get(name, [])
        defaults = {field.name: field.default for field in fields}
        names, codes, end, references, unions = [], "<4x", 4, [], []
        for offset, field, kind in sorted(self._present(name, fields, vtable)):
            if offset < end:
                raise ModelError(f"the file is damaged: the fields of a {name} overlap")
            code = kind if kind in WIDTHS else "I"
            names.append(field)
            codes, end = f"{codes}{offset - end}x{code}", offset + WIDTHS[code]
            if kind not in WIDTHS:
                references.append((field, offset, self._reader(kind)))
            if kind[0] == "|":
                unions.append((field, kind[1:]))
        return _Layout(defaults, names, struct.Struct(codes), references, unions)

    def _present(self, name: str, fields: list[Field], vtable: int) -> list[tuple[int, str, str]]:
        """The offset, name and kind of each field that the vtable lists."""
        if vtable < 0:
            raise ModelError("the file is damaged: an offset points before its start")
        self._check(vtable + 4)
        vtable_size, table_size = struct.unpack_from("<2H", self._data, vtable)
        self._check(vtable + vtable_size, cost=vtable_size)
        offsets = struct.unpack_from(f"<{max(vtable_size // 2 - 2, 0)}H", self._data, vtable + 4)
        known_slots = fields[-1].slot + 1 if fields else 0
        for slot in range(known_slots, len(offsets)):
            if offsets[slot]:
                raise ModelError(
                    f"{name} has a field in slot {slot} that this version does not know and "
                    "would lose: the file uses a newer schema, or is damaged"
                )
        present = []
        for slot, field, kind, _ in fields:
            if slot < len(offsets) and (offset := offsets[slot]):
                # Its seeds had 32 bits at first, and were widened in place.
                is_narrow = name == "RandomOptions" and _room(offset, (*offsets, table_size)) < 8
                present.append((offset, field, "i" if is_narrow else kind))
        return present

    def _reader(self, kind: str) -> _Read:
        if kind == "string":
            return self._string
        if kind == "[B]":
            return self._bytes
        if kind[0] == "[":
            return partial(self._numbers if kind[1:-1] in WIDTHS else self._tables, kind[1:-1])
        # Which table a union holds is in another field, so it stays a position for now.
        return int if kind[0] == "|" else partial(self._shared_table, kind)

    def _string(self, position: int) -> str:
        count, start = self._number(position), position + 4
        self._check(start + count + 1, cost=count)
        return self._data[start : start + count].decode("utf-8", "surrogateescape")

    def _bytes(self, position: int) -> Buffer:
        count = self._number(position)
        if count > _LARGE_VECTOR:
            release_pages(self._data)  # Reading the length can map megabytes around it.
        return self.span(position + 4, count)

    def _numbers(self, code: str, position: int) -> tuple[Any, ...]:
        count, start = self._number(position), position + 4
        self._check(start + count * WIDTHS[code], cost=count)
        if code == "q" and count:
            self.shares_vectors |= position in self._long_vectors
            self._long_vectors.add(position)
        return struct.unpack_from(f"<{count}{code}", self._data, start)

    def _tables(self, name: str, position: int) -> tuple[dict[str, Any], ...]:
        if name in _COUNTED:
            self._count(name, position)
        offsets = enumerate(self._numbers("I", position), start=1)
        return tuple([self._table(name, position + 4 * slot + offset) for slot, offset in offsets])

    def _count(self, name: str, position: int) -> None:
        """Before the tables are decoded, which would take long for too many."""
        (what, limit), count = _COUNTED[name], self._number(position)
        self._check(position + 4 + 4 * count)
        self._counts[name] += count
        if self._counts[name] > limit:
            raise ModelError(f"{self._counts[name]:,} {what} are past the limit of {limit:,}")

    def _shared_table(self, name: str, position: int) -> dict[str, Any]:
        if known := self._shared.get((name, position)):
            table, cost = known
            self.unfold(cost)
            return table
        before = self._unfolded - self._budget
        table = self._table(name, position)
        self._shared[name, position] = table, self._unfolded - self._budget - before
        return table

    def _union(self, union: str, code: int, position: int) -> tuple[str, dict[str, Any]] | None:
        if code == 0:
            return None
        table = self._schema.names[union].get(code) or f"{union}#{code}"
        return table, self._shared_table(table, position)


def _room(offset: int, boundaries: tuple[int, ...]) -> int:
    return min((other - offset for other in boundaries if other > offset), default=0)
