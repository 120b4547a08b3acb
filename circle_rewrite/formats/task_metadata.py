"""The ranges in `TFLITE_METADATA`, the flatbuffer that describes a model's inputs and outputs.

Its normalization maps raw data to real numbers, which readers then quantize. So that stays as it
is when a tensor changes its type, and only the statistics, which are stored numbers, follow.
"""

import struct
from collections.abc import Callable
from contextlib import suppress

from flatbuffers.number_types import Float32Flags
from flatbuffers.table import Table

from circle_rewrite.ir import Array, Model

TASK_METADATA = "TFLITE_METADATA"
_SUBGRAPHS, _STATS, _EXTREMES = 3, 5, (0, 1)
_TENSORS = {"inputs": 2, "outputs": 3}
"""These are the numbers of fields in its schema."""


def convert_stats(
    model: Model, side: str, position: int, convert: Callable[[Array], Array]
) -> None:
    """Of a port of the main graph. Metadata that has none for it, or is damaged, stays as it is."""
    if not (entry := model.find_metadata(TASK_METADATA)):
        return
    data = bytearray(bytes(entry.data))
    with suppress(LookupError, TypeError, ValueError, struct.error):
        subgraph = _item(Table(data, int.from_bytes(data[:4], "little")), _SUBGRAPHS, 0)
        tensor = _item(subgraph, _TENSORS[side], position)
        stats = Table(data, tensor.Indirect(tensor.Pos + _offset(tensor, _STATS)))
        for field in _EXTREMES:
            numbers = stats.GetVectorAsNumpy(Float32Flags, _offset(stats, field))
            numbers[:] = convert(numbers)
        model.set_metadata(TASK_METADATA, bytes(data))


def _offset(table: Table, field: int) -> int:
    if not (offset := table.Offset(4 + 2 * field)):
        raise LookupError
    return int(offset)


def _item(table: Table, field: int, index: int) -> Table:
    offset = _offset(table, field)
    if index >= table.VectorLen(offset):
        raise LookupError
    return Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * index))
