"""Turns the decoded tables of a file into a model."""

import math
import mmap
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar

from circle_rewrite.errors import ModelError
from circle_rewrite.formats import appendix, metadata
from circle_rewrite.formats.decoder import Decoder
from circle_rewrite.formats.dialect import Dialect
from circle_rewrite.ir import (
    Buffer,
    Declared,
    DType,
    Graph,
    Metadata,
    Model,
    Node,
    Op,
    Origin,
    Quantization,
    Scheme,
    Signature,
    Value,
    problems,
)
from circle_rewrite.ir.node import SUBGRAPH_OPTIONS, expose
from circle_rewrite.ops import builtin_op, custom_op, infer_model, stored_shape
from circle_rewrite.support import limits

Table = dict[str, Any]
T = TypeVar("T")

SCHEME_TENSORS = ("scales", "zero_points")
_TENSOR_EXTRAS = ("variant_tensors", "external_buffer", "compression_type")
_GGML_TYPES = frozenset(dtype for dtype in DType if dtype.name.startswith("GGML"))
_GRAPH_EXTRAS = ("debug_metadata_index", "data_format")
_MODEL_EXTRAS = ("description", "external_buffer_groups", "external_buffers")


def read_model(data: bytes | mmap.mmap, dialect: Dialect) -> Model:
    model = _Reader(data, dialect).model()
    if problem := next(problems(model), None):
        raise ModelError(f"the model is malformed: {problem}")
    infer_model(model)
    return model


def _at(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise ModelError(f"the file is damaged: it refers to {what} {index} of {len(items)}")
    return items[index]


class _Reader:
    def __init__(self, data: bytes | mmap.mmap, dialect: Dialect) -> None:
        self._data = data
        self._dialect = dialect
        self._decoder = Decoder(data, dialect.schema)
        self._root = self._decoder.root("Model")
        self._span = cache(self._decoder.span)  # Converters give equal weights one offset.
        self._buffers = [self._buffer(table) for table in self._root["buffers"] or ()]
        self._codes = [self._operator_code(table) for table in self._root["operator_codes"] or ()]
        self._graphs = [Graph(table["name"] or "") for table in self._root["subgraphs"] or ()]
        self._options: dict[tuple[Op, int], Table] = {}
        self._source_names: list[str] = []

    def model(self) -> Model:
        root, graphs = self._root, self._graphs
        if root["version"] != (known := self._dialect.version) and known:
            raise ModelError(f"schema version {root['version']} is not supported, only {known}")
        if not graphs:
            raise ModelError("the model has no subgraph")
        model = Model(graphs, self._dialect.name, source=Buffer(self._data))
        model.extras = {name: root[name] for name in _MODEL_EXTRAS if root.get(name) is not None}
        if root["version"] != known:  # Circle's readers take any.
            model.extras = {**model.extras, "version": root["version"]}
        model.offset_buffers = any(table["offset"] > 1 for table in root["buffers"] or ())
        model.shares_vectors = self._decoder.shares_vectors
        model.source_names = self._source_names
        model.unnamed_metadata = [self._entry(index) for index in root["metadata_buffer"] or ()]
        model.metadata = [
            Metadata(t["name"] or "", self._entry(t["buffer"])) for t in root["metadata"] or ()
        ]
        tensors = [
            self._fill(graph, table) for graph, table in zip(graphs, root["subgraphs"], strict=True)
        ]
        model.signatures = [
            self._signature(table, tensors) for table in root["signature_defs"] or ()
        ]
        model.archive, model.trailer = appendix.read_appendix(self._data, self._decoder.extent)
        metadata.interpret(model)
        if not model.find_metadata(metadata.COMPRESSION):
            for values in tensors:
                for value in values:
                    _check_size(value)
        for graph in graphs:
            graph.revision = 0
        return model

    def _buffer(self, table: Table) -> Buffer | None:
        if table["offset"] > 1:
            return self._span(table["offset"], table["size"])
        data: Buffer | None = table["data"]
        return data if data and data.size else None

    def _entry(self, index: int) -> Buffer:
        buffer = _at(self._buffers, index, "buffer") or Buffer(b"")
        self._decoder.unfold(buffer.size)
        return buffer

    def _operator_code(self, table: Table) -> tuple[Op, int]:
        name = self._dialect.operator_name(table)
        op = custom_op(table["custom_code"] or "") if name == "CUSTOM" else builtin_op(name)
        return op, table["version"]

    def _fill(self, graph: Graph, table: Table) -> list[Value]:
        tensors = table["tensors"] or ()
        values = [self._value(position, tensor) for position, tensor in enumerate(tensors)]
        for value, tensor in zip(values, tensors, strict=True):
            self._quantize(value, tensor["quantization"], values)
        for operator in table["operators"] or ():
            graph.insert(self._node(operator, values))
        inputs, outputs = (
            [_at(values, i, "tensor") for i in table[side] or ()] for side in ("inputs", "outputs")
        )
        graph.set_interface(inputs, outputs)
        graph.extras = {name: table[name] for name in _GRAPH_EXTRAS if name in table}
        used = set(graph.values())
        graph.unused = [value for value in values if value not in used]
        for value, tensor in zip(values, tensors, strict=True):
            is_empty = 0 in (tensor["shape"] or ())
            if is_empty and not (value.buffer or value.producer or value.is_input):
                value.buffer = Buffer(b"")  # A constant without elements has no data to show it.
            value.shape = stored_shape(value)
        table.clear()  # The tables of a large graph take as much memory as the graph.
        return values

    def _value(self, position: int, table: Table) -> Value:
        name = table["name"] or ""
        type_name = self._dialect.schema.names["TensorType"].get(table["type"])
        if type_name is None:
            raise ModelError(
                f"tensor {name!r} has type {table['type']}, which this version does not know"
            )
        if max(len(table["shape"] or ()), len(table["shape_signature"] or ())) > limits.MAX_RANK:
            raise ModelError(f"the rank of tensor {name!r} is past the limit of {limits.MAX_RANK}")
        # Buffer 0 means "no data" even in a file that has no buffers at all.
        buffer = _at(self._buffers, table["buffer"], "buffer") if table["buffer"] else None
        value = Value(name, DType[type_name], None, buffer=buffer)
        value.position = position
        value.declared = Declared(table["shape"], table["shape_signature"], table["has_rank"])
        value.is_variable = table["is_variable"]
        value.sparsity = table["sparsity"]
        extras = {field: table[field] for field in _TENSOR_EXTRAS if table.get(field)}
        if table["name"] == "":
            extras["name"] = ""
        if extras:
            value.extras = extras
        return value

    def _quantize(self, value: Value, table: Table | None, values: list[Value]) -> None:
        if table is None:
            return
        scheme = None
        if table["details"]:
            name, fields = table["details"]
            indices = {
                field: fields[field] for field in SCHEME_TENSORS if fields.get(field, -1) >= 0
            }
            tensors = {field: _at(values, index, "tensor") for field, index in indices.items()}
            scheme = Scheme(name, {**fields, **tensors}, tuple(tensors.values()))
        if scheme or (table["scale"] and value.dtype.is_integer):
            value.quantization = Quantization(
                table["scale"] or (), table["zero_point"] or (), table["quantized_dimension"],
                scheme, table["min"], table["max"],
            )  # fmt: skip
        else:
            value.extras = {**value.extras, "quantization": table}

    def _node(self, table: Table, values: list[Value]) -> Node:
        def optional(indices: Sequence[int] | None) -> list[Value | None]:
            return [None if i == -1 else _at(values, i, "tensor") for i in indices or ()]

        op, version = _at(self._codes, table["opcode_index"], "operator code")
        if table["builtin_options"] and table["builtin_options2"]:
            raise ModelError(f"a {op.name} operator has two sets of options")
        options_table, stored = (
            table["builtin_options"] or table["builtin_options2"] or (None, None)
        )
        node = Node(op, optional(table["inputs"]), self._node_options(op, stored))
        node.version, node.options_table = version, options_table
        for index in table["outputs"] or ():
            node.add_output(_at(values, index, "tensor"))
        node.intermediates = tuple(optional(table["intermediates"]))
        node.custom_options = table["custom_options"]
        if (offset := table["large_custom_options_offset"]) > 1:
            node.custom_options = self._decoder.span(offset, table["large_custom_options_size"])
        mutated, debug_index = table["mutating_variable_inputs"], table["debug_metadata_index"]
        if mutated or debug_index != -1 or table["custom_options_format"]:
            kept = ("mutating_variable_inputs", "debug_metadata_index", "custom_options_format")
            node.extras = {name: table[name] for name in kept}
        is_foreign = options_table not in (None, op.options_table) and not op.is_opaque
        touches_variable = any(value.is_variable for value in (*node.operands, *node.outputs))
        node.pinned = (
            touches_variable
            or any(mutated or ())
            or (is_foreign and bool(stored or op.defaults))
            or any(map(_is_packed, node.operands))
            or bool(node.options.get("weights_format"))
        )
        node.origin = Origin(len(self._source_names))
        self._source_names.append(node.name)
        return node

    def _node_options(self, op: Op, stored: Table | None) -> Table:
        if (key := (op, id(stored))) not in self._options:
            options = {**op.defaults, **(stored or {})}
            for name, value in (stored or {}).items():
                if isinstance(value, Buffer):
                    options[name] = bytes(value)
                elif name in SUBGRAPH_OPTIONS and isinstance(value, tuple):
                    options[name] = tuple(_at(self._graphs, index, "subgraph") for index in value)
                elif name in SUBGRAPH_OPTIONS and value is not None:
                    options[name] = _at(self._graphs, value, "subgraph")
            expose(stored or ())  # Also those of operators that have no description.
            self._options[key] = options
        return self._options[key]

    def _signature(self, table: Table, tensors: list[list[Value]]) -> Signature:
        values = _at(tensors, table["subgraph"], "subgraph")
        inputs, outputs = (
            {m["name"] or "": _at(values, m["tensor_index"], "tensor") for m in table[side] or ()}
            for side in ("inputs", "outputs")
        )
        graph = self._graphs[table["subgraph"]]
        # The signature alone may keep one of these in the file.
        graph.unused += [
            v for v in (*inputs.values(), *outputs.values()) if v.is_constant and not v.is_output
        ]
        return Signature(table["signature_key"] or "", graph, inputs, outputs)


def _is_packed(value: Value) -> bool:
    """Whether it is in one of Circle's encodings, which only certain kernels unpack."""
    return "compression_type" in value.extras or value.dtype in _GGML_TYPES


def _check_size(value: Value) -> None:
    sizes = value.declared and value.declared.sizes
    if not value.buffer or not value.is_constant:
        return
    if min(sizes or (0,)) < 0:
        raise ModelError(f"the constant {value.name!r} has a negative size")
    if not value.dtype.bits or value.sparsity or value.extras.get("compression_type"):
        return
    if limits.is_absurdly_empty(sizes or ()):
        raise ModelError(f"the empty constant {value.name!r} has the absurd shape {sizes}")
    count = math.prod(sizes or ())
    # Writers pad buffers, and early ones gave each 4-bit number a byte.
    needed, most = value.dtype.bytes_for(count), max(value.dtype.bytes_for(count), count) + 16
    if not needed <= value.buffer.size <= most:
        raise ModelError(
            f"the constant {value.name!r} needs {needed:,} bytes and has {value.buffer.size:,}"
        )
