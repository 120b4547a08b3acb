"""Writes dictionaries as FlatBuffer tables, with bulk data streamed behind them."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

import flatbuffers

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Buffer
from circle_rewrite.schema import Schema

ALIGNMENT = 16
_SLOT_WRITERS = {
    "?": "Bool", "b": "Int8", "B": "Uint8", "h": "Int16", "H": "Uint16", "i": "Int32",
    "I": "Uint32", "q": "Int64", "Q": "Uint64", "f": "Float32", "d": "Float64",
}  # fmt: skip
# Tensor shapes are never shared: TFLite Micro points into them, and some kernels write there.
_SHARED_SUFFIXES = ("Options", "QuantizationParameters")


class Encoder:
    """Takes what `Decoder` gives. A `Buffer` is not copied: its vector is laid out in a tail
    behind the tables, which is allowed because FlatBuffer offsets point forward."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._builder = flatbuffers.Builder(1 << 16)
        self._shared: dict[Any, int] = {}
        self._tail: list[tuple[int, Buffer]] = []
        self._tail_size = 0
        self._scalar_writers = {
            code: getattr(self._builder, f"Prepend{name}Slot")
            for code, name in _SLOT_WRITERS.items()
        }

    def finish(self, table: str, fields: Mapping[str, Any], identifier: bytes) -> int:
        """Encode the root table, and return the size of the whole flatbuffer."""
        root = self.table(table, fields)
        self._builder.Prep(ALIGNMENT, 8)
        self._builder.Finish(root, identifier)
        size: int = self._builder.Offset() + self._tail_size
        return size

    def chunks(self) -> Iterator[bytes | memoryview]:
        yield memoryview(self._builder.Bytes)[self._builder.Head() :]
        written = 0
        for start, buffer in self._tail:
            yield bytes(start - 4 - written) + struct.pack("<I", buffer.size)
            yield from buffer.chunks()
            written = start + buffer.size

    def table(self, name: str, fields: Mapping[str, Any]) -> int:
        scalars, references = [], []
        for slot, field, kind, default in self._schema.tables.get(name, ()):
            value = fields.get(field)
            if value is None:
                continue
            if kind in _SLOT_WRITERS:
                if value != default:
                    scalars.append((struct.calcsize(kind), slot, kind, value, default))
            elif kind[0] == "|":
                scalars.append((1, slot - 1, "B", self._union_code(kind[1:], value[0]), 0))
                references.append((slot, self._reference(value[0], value[1])))
            else:
                references.append((slot, self._reference(kind, value)))
        builder = self._builder
        builder.StartObject(max((*(s[1] for s in scalars), *(r[0] for r in references), -1)) + 1)
        for slot, offset in references:
            builder.PrependUOffsetTRelative(offset)
            builder.Slot(slot)
        for _, slot, kind, value, default in sorted(set(scalars), reverse=True):
            self._scalar_writers[kind](slot, value, default)
        offset = builder.EndObject()
        return int(offset)

    def _union_code(self, union: str, table: str) -> int:
        if table.startswith(union + "#"):
            return int(table.partition("#")[2])
        if table not in self._schema.codes[union]:
            raise ModelError(f"this format has no {table}")
        return self._schema.codes[union][table]

    def _reference(self, kind: str, value: Any) -> int:
        builder = self._builder
        if kind == "string":
            return int(builder.CreateString(value.encode("utf-8", "surrogateescape")))
        if kind == "[B]":
            return self._in_tail(value if isinstance(value, Buffer) else Buffer(bytes(value)))
        if kind[0] != "[":
            return self._subtable(kind, value)
        element = kind[1:-1]
        if element in _SLOT_WRITERS:
            return self._scalar_vector(element, value)
        # Elements may come from a generator, so that only one is held at a time.
        offsets = [self.table(element, fields) for fields in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    def _subtable(self, name: str, fields: Mapping[str, Any]) -> int:
        if not name.endswith(_SHARED_SUFFIXES) or fields.get("details"):
            return self.table(name, fields)
        key = (
            name,
            *(fields.get(field.name, field.default) for field in self._schema.tables[name]),
        )
        if key not in self._shared:
            self._shared[key] = self.table(name, fields)
        return self._shared[key]

    def _scalar_vector(self, code: str, values: Any) -> int:
        builder, width = self._builder, struct.calcsize(code)
        builder.StartVector(width, len(values), width)
        builder.head -= width * len(values)
        struct.pack_into(f"<{len(values)}{code}", builder.Bytes, builder.head, *values)
        return int(builder.EndVector())

    def _in_tail(self, buffer: Buffer) -> int:
        start = aligned(self._tail_size + 4)
        self._tail.append((start, buffer))
        self._tail_size = start + buffer.size
        return 4 - start  # The builder counts backward from the end of the tables.


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
