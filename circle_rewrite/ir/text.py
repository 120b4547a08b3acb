"""A readable text form, one node a line."""

import re
from typing import Any

from circle_rewrite.ir.dims import Dim
from circle_rewrite.ir.graph import Graph
from circle_rewrite.ir.model import Model
from circle_rewrite.ir.node import Node
from circle_rewrite.ir.op import Activation, Padding
from circle_rewrite.ir.value import Value

_INLINE_ELEMENTS = 8
_ENUM_OPTIONS = {
    "activation": {member.value: member.name for member in Activation},
    "padding": {member.value: member.name for member in Padding},
}


def model_text(model: Model, *, indices: bool = False) -> str:
    """With `indices`, each tensor of a file has the `#N` that edits can name it by."""
    return "\n\n".join(graph_text(graph, indices=indices) for graph in model.graphs)


def graph_text(graph: Graph, *, indices: bool = False) -> str:
    printer = _Printer(indices)
    inputs = ", ".join(map(printer.definition, graph.inputs))
    return "\n".join([
        f"graph {_identifier(graph.name)}({inputs}):",
        *(f"  {printer.node(node)}" for node in graph),
        f"  return {', '.join(map(printer.operand, graph.outputs))}",
    ])  # fmt: skip


def _identifier(name: str) -> str:
    return name if re.fullmatch(r"[\w./:;-]+", name) else repr(name)


class _Printer:
    """Numbers the unknown sizes and the unnamed values of one graph."""

    def __init__(self, indices: bool) -> None:
        self._indices = indices
        self._symbols: dict[Dim, int] = {}
        self._unnamed: dict[Value, int] = {}

    def node(self, node: Node) -> str:
        arguments = [self.operand(value) for value in node.inputs]
        for name, value in node.options.items():
            if node.op.is_opaque or value != node.op.neutral.get(name, value):
                arguments.append(f"{name}={self._option(name, value)}")
        results = ", ".join(map(self.definition, node.outputs))
        call = f"{_identifier(node.kind)}({', '.join(arguments)})"
        return f"{results} = {call}" if results else call

    def definition(self, value: Value) -> str:
        index = f" #{value.position}" if self._indices and value.position is not None else ""
        return f"{self._name(value)}: {self._type(value)}{index}"

    def operand(self, value: Value | None) -> str:
        if value is None:
            return "none"
        if not value.is_constant:
            return self._name(value)
        array = value.array
        if array is None or not 0 < array.size <= _INLINE_ELEMENTS or value.quantization:
            return f"const {self._type(value)}"
        return re.sub(r"(\.\d{5})\d+", r"\1", str(array.tolist()))

    def _name(self, value: Value) -> str:
        if value.name:
            return "%" + _identifier(value.name)
        return f"%{self._unnamed.setdefault(value, len(self._unnamed))}"

    def _type(self, value: Value) -> str:
        dims = "*" if value.shape is None else ",".join(map(self._dim, value.shape))
        text = f"{value.dtype.short_name}[{dims}]"
        if not (quantization := value.quantization):
            return text
        if quantization.scheme:
            return f"{text}{{{quantization.scheme.table}}}"
        if quantization.per_tensor:
            return f"{text}{{{quantization.scale:.4g}, {quantization.zero_point}}}"
        return f"{text}{{axis {quantization.axis}}}"

    def _dim(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return str(dim)
        return f"n{self._symbols.setdefault(dim, len(self._symbols))}"

    def _option(self, name: str, value: Any) -> str:
        if isinstance(value, Graph):
            return "@" + _identifier(value.name)
        if isinstance(value, bytes):
            return f"<{len(value)} bytes>"
        return _ENUM_OPTIONS.get(name, {}).get(value) or repr(value)
