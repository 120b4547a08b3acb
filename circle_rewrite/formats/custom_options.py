"""The attributes of TensorFlow operators that a file holds as custom operators.

A plain custom operator has them in a FlexBuffer map. A Flex operator has a FlexBuffer vector of
its name and a NodeDef, which is a protocol buffer.
"""

import struct
from collections.abc import Iterator
from typing import Any

from circle_rewrite.formats.metadata import read_varint, varints
from circle_rewrite.ir import Node

_MOST_BYTES = 1 << 16
_MOST_ELEMENTS = 64

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_NODE_ATTRIBUTE, _KEY, _VALUE = 5, 1, 2
_LIST, _TEXT, _INTEGER, _FLOAT, _BOOL, _TYPE = range(1, 7)


def tensorflow_attributes(node: Node) -> dict[str, Any] | None:
    """Numbers, truth values, text and lists of integers by name, with None for anything else.

    The whole is None if the options are damaged or in another format.
    """
    from flatbuffers import flexbuffers  # Few models have such operators.

    if not node.custom_options or not node.custom_options.size:
        return {}
    if node.custom_options.size > _MOST_BYTES:
        return None
    try:
        root = flexbuffers.GetRoot(bytes(node.custom_options))
        if node.kind.startswith("Flex") and not root.IsMap:
            return _node_attributes(bytes(root.AsVector[1].AsStringBytes))
        entries = root.AsMap
        return {key.AsKey: _flexible(entries.Values[i]) for i, key in _few(entries.Keys)}
    except (ValueError, LookupError, TypeError, OverflowError, struct.error):
        return None


def _few(vector: Any) -> Iterator[tuple[int, Any]]:
    if len(vector) > _MOST_ELEMENTS:
        raise ValueError("too many elements")
    return ((index, vector[index]) for index in range(len(vector)))


def _flexible(item: Any) -> Any:
    if item.IsTypedVector or (item.IsVector and not item.IsMap):
        vector = item.AsTypedVector if item.IsTypedVector else item.AsVector
        return [each.AsInt for _, each in _few(vector)]
    return item.Value if item.IsNumeric or item.IsBool or item.IsString else None


def _node_attributes(node_def: bytes) -> dict[str, Any]:
    entries = (dict(_fields(data)) for field, data in _fields(node_def) if field == _NODE_ATTRIBUTE)
    return {entry[_KEY].decode(): _attribute(entry.get(_VALUE, b"")) for entry in entries}


def _attribute(message: bytes) -> Any:
    for field, data in _fields(message):
        if field == _LIST:
            return [n for kind, run in _fields(data) if kind == _INTEGER for n in _integers(run)]
        if field == _TEXT:
            return data.decode(errors="replace")
        if field == _FLOAT:
            return struct.unpack("<f", data)[0]
        if field in (_INTEGER, _BOOL, _TYPE):
            (number,) = _integers(data)
            return bool(number) if field == _BOOL else number
    return None


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and the undecoded bytes of each field."""
    end = 0
    while end < len(message):
        tag, start = read_varint(message, end)
        if tag & 7 == _VARINT:
            _, end = read_varint(message, start)
        elif tag & 7 == _SIZED:
            size, start = read_varint(message, start)
            end = start + size
        else:
            end = start + {_FIXED32: 4, _FIXED64: 8}[tag & 7]
        if end > len(message):
            raise ValueError("a field is cut off")
        yield tag >> 3, message[start:end]


def _integers(packed: bytes) -> Iterator[int]:
    return (number - (number >> 63 << 64) for number in varints(packed))
