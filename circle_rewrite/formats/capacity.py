"""What a model has that a format has no place for."""

from collections.abc import Iterator, Mapping
from typing import Any

from circle_rewrite.formats.dialect import DIALECTS, Dialect
from circle_rewrite.formats.metadata import tied_to_layout
from circle_rewrite.ir import Model, Node, Value

_WEIGHTS_FORMATS = "FullyConnectedOptionsWeightsFormat"


class Capacity:
    """Each method yields what would be lost if the model were written in another format."""

    def __init__(self, model: Model, format_name: str) -> None:
        self._model = model
        self._source: Dialect = DIALECTS[model.format]
        self._target: Dialect = DIALECTS[format_name]
        self._codes = self._target.schema.codes

    def lost_outside_operators(self) -> Iterator[str]:
        if reason := tied_to_layout(self._model):
            yield f"this model, because {reason}"
        for number, graph in enumerate(self._model.graphs):
            if graph.extras.get("data_format"):
                yield f"the data format CHANNELS_FIRST of subgraph {number}"
            for value in graph.values():
                yield from (f"{what} of tensor {value.name!r}" for what in self._of_tensor(value))
        yield from (f"{f} of the model" for f in self._fields("Model", self._model.extras))

    def lost_of_operator(self, node: Node) -> Iterator[str]:
        if not node.op.is_custom and node.kind not in self._codes["BuiltinOperator"]:
            yield f"the operator {node}"
        elif table := node.options_table:
            yield from (f"{what} of {node}" for what in self._table(table, node.options))
            layout = node.options.get("weights_format")
            if layout and layout not in self._codes[_WEIGHTS_FORMATS].values():
                name = self._source.schema.names[_WEIGHTS_FORMATS].get(layout, layout)
                yield f"the weights format {name} of {node}"

    def _of_tensor(self, value: Value) -> Iterator[str]:
        if value.dtype.name not in self._codes["TensorType"]:
            yield f"the type {value.dtype.name}"
        yield from self._fields("Tensor", value.extras)
        if value.quantization and (scheme := value.quantization.scheme):
            yield from self._table(scheme.table, scheme.fields)
        for variant in value.extras.get("variant_tensors", ()):
            name = self._source.schema.names["TensorType"].get(variant["type"], variant["type"])
            if self._codes["TensorType"].get(name) != variant["type"]:
                yield f"the element type {name}"

    def _table(self, name: str, fields: Mapping[str, Any]) -> Iterator[str]:
        if name in self._target.schema.tables:
            yield from self._fields(name, fields)
        else:
            yield f"the {name}"

    def _fields(self, table: str, fields: Mapping[str, Any]) -> Iterator[str]:
        if in_use := [name for name, value in fields.items() if value]:
            known = self._target.schema.defaults(table)
            yield from (f"the field {name}" for name in in_use if name not in known)
