"""The numbers in `TFLITE_METADATA`, the flatbuffer that describes a model's inputs and outputs.

Its normalization maps raw data to real numbers, which readers then quantize. So that stays as it
is when a tensor changes its type, and only the statistics, which are stored numbers, follow.
Numbers are changed where they lie, so all else stays, whatever version of the schema wrote it.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress

from flatbuffers.number_types import Float32Flags
from flatbuffers.table import Table

from circle_rewrite.ir import Array, Model, Value, hint

TASK_METADATA = "TFLITE_METADATA"
_SUBGRAPHS, _CONTENT, _PROCESS_UNITS, _STATS = 3, 3, 4, 5
_TENSORS = {"inputs": 2, "outputs": 3}
"""These are the numbers of fields in its schema."""
_NORMALIZATION, _IMAGE, _COLOUR_SPACES = 1, 2, {3: 1, 1: 2}
_ABSENT = (LookupError, TypeError, ValueError, struct.error)
"""What a missing field raises, or a damaged one."""


def convert_stats(
    model: Model, side: str, position: int, convert: Callable[[Array], Array]
) -> None:
    """Of a port of the main graph. Metadata that has none for it, or is damaged, stays as it is."""
    with suppress(*_ABSENT):
        tensor = _tensor(model, side, position)
        for numbers in _pair(_child(tensor, _STATS)):
            numbers[:] = convert(numbers)
        model.set_metadata(TASK_METADATA, bytes(tensor.Bytes))


def normalization_of(model: Model, position: int) -> tuple[list[float], list[float]] | None:
    """The mean and the deviation that an input's raw data is to be normalized with."""
    with suppress(*_ABSENT):
        (options,) = _normalizations(_tensor(model, "inputs", position))
        mean, std = _pair(options)
        return mean.tolist(), std.tolist()
    return None


def describe_pixels(model: Model, position: int, image: Value) -> None:
    """An input now takes raw pixels, so normalizing and then quantizing has to leave them alone."""
    assert image.shape and image.quantization
    try:
        tensor = _tensor(model, "inputs", position)
    except _ABSENT:
        return
    (_, height, width, channels), scales = map(hint, image.shape), image.quantization
    with suppress(*_ABSENT):
        for options in _normalizations(tensor):
            _set_pair(options, scales.zero_point, 1 / scales.scale)
    with suppress(*_ABSENT):
        _set_pair(_child(tensor, _STATS), 255, 0)
    for properties in _image_properties(tensor):
        with suppress(*_ABSENT):
            _set(properties, 0, "b", _COLOUR_SPACES.get(channels, 0))
        with suppress(*_ABSENT):
            _set(_child(properties, 1), 0, "I", width)
            _set(_child(properties, 1), 1, "I", height)
    model.set_metadata(TASK_METADATA, bytes(tensor.Bytes))


def _tensor(model: Model, side: str, position: int) -> Table:
    """In a copy of the metadata, which may be written to."""
    if not (entry := model.find_metadata(TASK_METADATA)):
        raise LookupError
    data = bytearray(bytes(entry.data))
    subgraph = _item(Table(data, int.from_bytes(data[:4], "little")), _SUBGRAPHS, 0)
    return _item(subgraph, _TENSORS[side], position)


def _normalizations(tensor: Table) -> Iterator[Table]:
    for index in range(tensor.VectorLen(_offset(tensor, _PROCESS_UNITS))):
        if _kind(unit := _item(tensor, _PROCESS_UNITS, index)) == _NORMALIZATION:
            yield _child(unit, 1)


def _image_properties(tensor: Table) -> list[Table]:
    with suppress(*_ABSENT):
        if _kind(content := _child(tensor, _CONTENT)) == _IMAGE:
            return [_child(content, 1)]
    return []


def _kind(holder: Table) -> int:
    """Of a union that is the table's first field."""
    return int(holder.Bytes[holder.Pos + _offset(holder, 0)])


def _pair(table: Table) -> list[Array]:
    return [table.GetVectorAsNumpy(Float32Flags, _offset(table, field)) for field in (0, 1)]


def _set_pair(table: Table, *numbers: float) -> None:
    """Each vector is cut to one number, which stands for all channels."""
    for field, (vector, number) in enumerate(zip(_pair(table), numbers, strict=True)):
        vector[0] = number
        struct.pack_into("<I", table.Bytes, table.Vector(_offset(table, field)) - 4, 1)


def _set(table: Table, field: int, code: str, number: int) -> None:
    struct.pack_into(f"<{code}", table.Bytes, table.Pos + _offset(table, field), number)


def _child(table: Table, field: int) -> Table:
    return Table(table.Bytes, table.Indirect(table.Pos + _offset(table, field)))


def _offset(table: Table, field: int) -> int:
    if not (offset := table.Offset(4 + 2 * field)):
        raise LookupError
    return int(offset)


def _item(table: Table, field: int, index: int) -> Table:
    offset = _offset(table, field)
    if index >= table.VectorLen(offset):
        raise LookupError
    return Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * index))
