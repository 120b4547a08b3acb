"""Turns a model into the tables of a file."""

import io
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from circle_rewrite.errors import ModelError
from circle_rewrite.formats import appendix, metadata
from circle_rewrite.formats.dialect import Dialect
from circle_rewrite.formats.encoder import Encoder, Shared, aligned
from circle_rewrite.ir import Buffer, Graph, Model, Node, Op, Value
from circle_rewrite.ops import written_shape

Table = dict[str, Any]

# A flatbuffer ends at 2 GiB. The margin leaves room for the tables.
MAX_INLINE_BYTES = (2 << 30) - (256 << 20)
_LARGE_CUSTOM_OPTIONS = 1 << 20


def write_model(model: Model, dialect: Dialect, file: BinaryIO) -> None:
    """Write to an empty file that can also be read and sought."""
    source = model.source
    if model.sealed and source and not model.revision and source.view[4:8] == dialect.identifier:
        file.writelines(source.chunks())
        return
    writer = _Writer(model, dialect, outside_start=aligned(1))
    if writer.outside:
        # Offsets count from the start of the file, so they depend on the size of the tables.
        writer = _Writer(model, dialect, outside_start=aligned(writer.size))
    file.writelines(writer.encoder.chunks())
    for offset, buffer in writer.outside:
        file.write(bytes(offset - file.tell()))
        file.writelines(buffer.chunks())
    appendix.write_appendix(model, file)
    file.seek(0, io.SEEK_END)


class _Writer:
    def __init__(self, model: Model, dialect: Dialect, outside_start: int) -> None:
        self.encoder = Encoder(dialect.schema, model.shares_vectors)
        self._shares_vectors = model.shares_vectors
        self.outside: list[tuple[int, Buffer]] = []
        self._outside_end = outside_start
        self._dialect = dialect
        self._graphs = {graph: index for index, graph in enumerate(model.graphs)}
        self._tensors = {g: {v: i for i, v in enumerate(g.values())} for g in model.graphs}
        self._codes: dict[tuple[Op, int], int] = {}
        for node in model.nodes():
            self._codes.setdefault((node.op, node.version), len(self._codes))
        stored = (value.buffer for values in self._tensors.values() for value in values)
        # A constant without elements gets buffer 0: Vela refuses one with an empty buffer.
        weights = {buffer: None for buffer in stored if buffer and buffer.size}
        custom = [node.custom_options for node in model.nodes() if node.custom_options]
        too_large = sum(buffer.size for buffer in (*weights, *custom)) > MAX_INLINE_BYTES
        self._uses_offsets = model.offset_buffers or too_large
        entries = metadata.entries_to_write(model, self._uses_offsets)
        self._buffers = {buffer: index for index, buffer in enumerate(weights, start=1)}
        others = [*(entry.data for entry in entries), *model.unnamed_metadata]
        first_other = len(weights) + 1
        root = {
            "version": dialect.version,
            **model.extras,
            "operator_codes": [self._operator_code(*code) for code in self._codes],
            "subgraphs": map(self._subgraph, model.graphs),
            "buffers": [{}, *map(self._weights, weights), *({"data": data} for data in others)],
            "metadata": [{"name": e.name, "buffer": i} for i, e in enumerate(entries, first_other)]
            or None,
            "metadata_buffer": range(first_other + len(entries), first_other + len(others)) or None,
            "signature_defs": list(self._signatures(model)) or None,
        }
        self.size = self.encoder.finish("Model", root, dialect.identifier)

    def _place_outside(self, buffer: Buffer) -> int:
        offset = aligned(self._outside_end)
        self.outside.append((offset, buffer))
        self._outside_end = offset + buffer.size
        return offset

    def _weights(self, buffer: Buffer) -> Table:
        if self._uses_offsets:
            return {"offset": self._place_outside(buffer), "size": buffer.size}
        return {"data": buffer}

    def _operator_code(self, op: Op, version: int) -> Table:
        code = self._dialect.operator_code("CUSTOM" if op.is_custom else op.name)
        return {**code, "version": version, "custom_code": op.custom_code}

    def _signatures(self, model: Model) -> Iterator[Table]:
        for signature in model.signatures:
            index = self._tensors[signature.graph]
            inputs, outputs = (
                [{"name": name, "tensor_index": index[value]} for name, value in side.items()]
                for side in (signature.inputs, signature.outputs)
            )
            subgraph = self._graphs[signature.graph]
            yield {
                "signature_key": signature.key,
                "subgraph": subgraph,
                "inputs": inputs,
                "outputs": outputs,
            }

    def _subgraph(self, graph: Graph) -> Table:
        index = self._tensors[graph]
        return {
            **graph.extras,
            "name": graph.name or None,
            "tensors": (self._tensor(value, graph) for value in index),
            "inputs": [index[value] for value in graph.inputs],
            "outputs": [index[value] for value in graph.outputs],
            "operators": (self._operator(node, index) for node in graph),
        }

    def _tensor(self, value: Value, graph: Graph) -> Table:
        sizes, signature, has_rank = written_shape(value, graph)
        type_code = self._dialect.schema.codes["TensorType"].get(value.dtype.name)
        if type_code is None:
            raise ModelError(
                f"a .{self._dialect.name} file cannot hold the {value.dtype} tensor {value.name!r}"
            )
        table = {
            **value.extras,
            "shape": sizes,
            "shape_signature": signature,
            "has_rank": has_rank,
            "type": type_code,
            "buffer": self._buffers.get(value.buffer, 0) if value.buffer else 0,
            "is_variable": value.is_variable,
            "sparsity": value.sparsity,
        }
        if value.name or self._dialect.name == "circle":  # onert crashes on a tensor without one.
            table["name"] = value.name
        if value.quantization:
            table["quantization"] = _quantization(value, self._tensors[graph])
        if self._shares_vectors:
            _mark_shared(table, value)
        return table

    def _operator(self, node: Node, index: Mapping[Value, int]) -> Table:
        table = {
            **node.extras,
            "opcode_index": self._codes[node.op, node.version],
            "inputs": [index[value] if value else -1 for value in node.inputs],
            "outputs": [index[value] for value in node.outputs],
            "intermediates": [index[value] if value else -1 for value in node.intermediates]
            or None,
        }
        if name := node.options_table:
            second = name in self._dialect.schema.codes["BuiltinOptions2"] or "Options2#" in name
            table["builtin_options2" if second else "builtin_options"] = name, self._options(node)
        custom = node.custom_options
        if custom and self._uses_offsets and custom.size > _LARGE_CUSTOM_OPTIONS:
            table["large_custom_options_offset"] = self._place_outside(custom)
            table["large_custom_options_size"] = custom.size
        else:
            table["custom_options"] = custom
        return table

    def _options(self, node: Node) -> Table:
        def stored(value: Any) -> Any:
            if isinstance(value, tuple | list):
                return tuple(map(stored, value))
            return self._graphs[value] if isinstance(value, Graph) else value

        return {name: stored(value) for name, value in node.options.items()}


def _mark_shared(tensor: Table, value: Value) -> None:
    if value.is_constant and tensor["shape"]:
        tensor["shape"] = Shared(tensor["shape"])
    if value.quantization and value.quantization.zero_points:
        tensor["quantization"]["zero_point"] = Shared(value.quantization.zero_points)


def _quantization(value: Value, index: Mapping[Value, int]) -> Table:
    quantization = value.quantization
    assert quantization
    table: Table = {
        "scale": quantization.scales or None,
        "zero_point": quantization.zero_points or None,
        "quantized_dimension": quantization.axis,
        "min": quantization.minimum,
        "max": quantization.maximum,
    }
    if scheme := quantization.scheme:
        fields = {k: index[v] if isinstance(v, Value) else v for k, v in scheme.fields.items()}
        table["details"] = scheme.table, fields
    return table
