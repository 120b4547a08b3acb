"""Copies nodes, or a whole model, so that the copy shares no mutable state with the original."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from circle_rewrite.ir.buffer import Buffer
from circle_rewrite.ir.graph import Graph
from circle_rewrite.ir.node import Node
from circle_rewrite.ir.quantization import Scheme
from circle_rewrite.ir.value import Value

if TYPE_CHECKING:
    from circle_rewrite.ir.model import Model


class Cloner:
    """Makes one twin of each thing that it is asked for. `twins` may start with substitutions."""

    def __init__(self, twins: dict[Any, Any]) -> None:
        self.twins = twins

    def value(self, value: Value) -> Value:
        if value not in self.twins:
            twin = self.twins[value] = value.copy(self.twins.get(value.buffer, value.buffer))
            if value.quantization and (old := value.quantization.scheme):
                scheme = Scheme(old.table, self._nested(old.fields), self._nested(old.tensors))
                twin.quantization = replace(value.quantization, scheme=scheme)
        return self.twins[value]

    def node(self, node: Node) -> Node:
        twin = self.twins[node] = node.copy(self._nested(node.inputs))
        twin.intermediates = self._nested(node.intermediates)
        twin.options = self._nested(node.options) if node.subgraphs else node.options
        for value in node.outputs:
            twin.add_output(self.value(value))
        return twin

    def _nested(self, item: Any) -> Any:
        if isinstance(item, dict):
            return {key: self._nested(each) for key, each in item.items()}
        if isinstance(item, list | tuple):
            return type(item)(map(self._nested, item))
        if isinstance(item, Graph | Node):
            return self.twins.get(item, item)
        return self.value(item) if isinstance(item, Value) else item

    def model(self, model: Model) -> Model:
        """Revisions and tensor indices carry over, so the clone is written to the same bytes."""
        values = model.values()
        self.twins |= {graph: Graph(graph.name) for graph in model.graphs}
        self.twins |= {b: Buffer(b.source, b.start, b.size) for v in values if (b := v.buffer)}
        for value in values:
            self.value(value).position = value.position
        for graph in model.graphs:
            twin = self.twins[graph]
            for node in graph:
                twin.insert(self.node(node))
            twin.set_interface(*self._nested([graph.inputs, graph.outputs]))
            twin.unused, twin.control_edges = self._nested([graph.unused, graph.control_edges])
            twin.extras, twin.revision = graph.extras, graph.revision
            twin._taken_names, twin._name_counter = copy(graph._taken_names), graph._name_counter
        signatures = [replace(each, **self._nested(vars(each))) for each in model.signatures]
        graphs, metadata = self._nested(model.graphs), list(map(copy, model.metadata))
        clone = replace(model, graphs=graphs, signatures=signatures, metadata=metadata)
        clone.keep_signature_tensors()
        return clone
