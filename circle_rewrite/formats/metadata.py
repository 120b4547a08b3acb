"""Metadata entries that describe the graph, and so have to follow it."""

from collections.abc import Iterator
from itertools import islice

from circle_rewrite.errors import ModelError
from circle_rewrite.formats.profile import OP_TABLE, read_op_table, remapped_op_table
from circle_rewrite.formats.runtime_version import minimum_runtime
from circle_rewrite.ir import Buffer, Metadata, Model

COMPRESSION = "COMPRESSION_METADATA"
MEMORY_PLAN = "OfflineMemoryAllocation"
BUFFER_LOCATION = "buffer_location"
_CONTROL_EDGES = "model_control_dependencies"
RUNTIME_VERSION = "min_runtime_version"
GRAPH_METADATA = (_CONTROL_EDGES, RUNTIME_VERSION)
"""What the writer derives from the graph."""
_STALE_AFTER_EDITS = (MEMORY_PLAN, "ONE_execution_plan_table")
_COMPILED_FOR_NPU = ("ethos-u", "edgetpu-custom-op", "DISPATCH_OP", "NeutronGraph")
_LEFTOVER_BYTES = 1 << 14  # TOCO ends its files with tables that nothing refers to.


def interpret(model: Model) -> None:
    """Apply what the metadata and operators of a model that was just read demand."""
    if compiled := compiled_operators(model):
        model.sealed = f"it is compiled for an accelerator ({min(compiled)})"
    elif any(graph.extras.get("data_format") for graph in model.graphs):
        model.sealed = "its data format is CHANNELS_FIRST, which changes what operators compute"
    else:
        model.sealed = tied_to_layout(model)
    model.keep_signature_tensors()
    if entry := model.find_metadata(OP_TABLE):
        read_op_table(entry.data)
    if entry := model.find_metadata(_CONTROL_EDGES):
        try:
            _read_control_edges(model, varints(bytes(entry.data)))
        except (StopIteration, IndexError, ValueError) as error:
            raise ModelError(f"the metadata {_CONTROL_EDGES} is damaged or too new") from error


def tied_to_layout(model: Model) -> str | None:
    """Why the model would break if its buffers were renumbered or moved, if it would."""
    if model.find_metadata(COMPRESSION):
        return f"its weights are compressed ({COMPRESSION})"
    custom = _custom_operators(model)
    trailing = model.trailer.size if model.trailer else 0
    may_point_there = custom or model.extras.get("external_buffers")
    if (trailing > _LEFTOVER_BYTES and may_point_there) or (trailing and "DISPATCH_OP" in custom):
        return "it ends in data that may be found by its offset in the file"
    return None


def compiled_operators(model: Model) -> set[str]:
    return _custom_operators(model).intersection(_COMPILED_FOR_NPU)


def _custom_operators(model: Model) -> set[str]:
    return {node.kind for node in model.nodes() if node.op.is_custom}


def stale_entries(model: Model) -> list[Metadata]:
    """Entries that no longer describe the model, and that are therefore not written."""
    revision = model.revision
    return [e for e in model.metadata if e.name in _STALE_AFTER_EDITS and e.revision != revision]


def entries_to_write(model: Model, uses_offsets: bool) -> list[Metadata]:
    stale = stale_entries(model)
    entries = [_refreshed(model, entry) for entry in model.metadata if entry not in stale]
    if uses_offsets and not model.offset_buffers and not model.find_metadata(BUFFER_LOCATION):
        entries.append(Metadata(BUFFER_LOCATION, Buffer(b"outside flatbuffers")))
    return entries


def _refreshed(model: Model, entry: Metadata) -> Metadata:
    if entry.revision == model.revision:
        return entry
    if entry.name == OP_TABLE:
        return Metadata(entry.name, remapped_op_table(model, entry.data))
    if entry.name == RUNTIME_VERSION:
        stored = bytes(entry.data).rstrip(b"\0").decode("ascii", "replace")
        version = minimum_runtime(model, stored).encode("ascii", "replace")
        return Metadata(entry.name, Buffer(version.ljust(16, b"\0")))
    if entry.name == _CONTROL_EDGES:
        return Metadata(entry.name, Buffer(b"".join(map(_varint, _control_edge_numbers(model)))))
    return entry


# The entry is varints: version 1, the number of subgraphs, and for each of them the number of
# edges and two zigzag-coded operator indices an edge.
def _read_control_edges(model: Model, numbers: Iterator[int]) -> None:
    if next(numbers) != 1:
        raise ValueError("unknown version")
    for index in range(next(numbers)):
        graph = model.graphs[index]
        nodes = list(graph)
        ends = [nodes[number // 2] for number in islice(numbers, 2 * next(numbers))]
        graph.control_edges = list(zip(ends[::2], ends[1::2], strict=True))
        for node in ends:
            node.pinned = True


def _control_edge_numbers(model: Model) -> Iterator[int]:
    yield from (1, len(model.graphs))
    for graph in model.graphs:
        index = {node: position for position, node in enumerate(graph)}
        edges = [edge for edge in graph.control_edges if all(node in index for node in edge)]
        yield len(edges)
        yield from (2 * index[node] for edge in edges for node in edge)


def varints(data: bytes) -> Iterator[int]:
    position = 0
    while position < len(data):
        number, position = read_varint(data, position)
        yield number


def read_varint(data: bytes, start: int) -> tuple[int, int]:
    """The number and where it ends."""
    number = 0
    for count, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number & (2**64 - 1), start + count + 1
    raise ValueError("a number does not end")


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )
