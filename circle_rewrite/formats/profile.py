"""ONE's profile data: which operators of the first model each operator came from.

Both tables are a count, then entries of a number, a length and that many items. The source table's
items are the bytes of a name, and the operator table's are numbers of the source table.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Buffer, Metadata, Model

SOURCE_TABLE = "ONE_source_table"
OP_TABLE = "ONE_op_table"


def add_profile_data(model: Model) -> None:
    """Have the model written with both tables, filled from its origins at that time.

    Tables that the model already has go on pointing at the model that they were first made for.
    """
    if model.find_metadata(SOURCE_TABLE) and model.find_metadata(OP_TABLE):
        return
    if model.sealed:
        raise ModelError(f"the model cannot take profile data, because {model.sealed}")
    names = [name.encode("utf-8", "surrogateescape") + b"\0" for name in model.source_names]
    model.set_metadata(SOURCE_TABLE, _encode(enumerate(names), "B"))
    model.set_metadata(OP_TABLE, None)
    own_sources = _encode(((number, [number]) for number in range(len(names))), "I")
    model.metadata.append(Metadata(OP_TABLE, Buffer(own_sources), revision=-1))


def read_op_table(data: Buffer) -> Mapping[int, Sequence[int]]:
    table, offset = {}, 4
    try:
        for _ in range(*struct.unpack_from("<I", data.view)):
            operator, count = struct.unpack_from("<2I", data.view, offset)
            table[operator] = struct.unpack_from(f"<{count}I", data.view, offset + 8)
            offset += 8 + 4 * count
    except struct.error as error:
        raise ModelError(f"the metadata {OP_TABLE} is damaged") from error
    return table


def remapped_op_table(model: Model, data: Buffer) -> Buffer:
    """The table for the main graph as it is now, from the one for the operators as read."""
    as_read = read_op_table(data)
    sources = (
        sorted({source for number in node.origin for source in as_read.get(number, ())})
        for node in model.main
    )
    return Buffer(_encode(enumerate(sources), "I"))


def _encode(entries: Iterable[tuple[int, Sequence[int]]], item: str) -> bytes:
    packed = [
        struct.pack(f"<2I{len(items)}{item}", number, len(items), *items)
        for number, items in entries
        if items
    ]
    return struct.pack("<I", len(packed)) + b"".join(packed)
