"""Building a graph or a model from nothing."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from circle_rewrite.ir import (
    DType,
    Graph,
    Model,
    Node,
    Op,
    Origin,
    Quantization,
    Signature,
    Value,
    hint,
    symbol,
)
from circle_rewrite.ops.declared import declare
from circle_rewrite.ops.emit import Emitter
from circle_rewrite.ops.shapes import shape_of


class UserEmitter(Emitter):
    """An emitter for people, who need not know what a kernel insists on."""

    def emit(self, op: Op, *operands: Any, **named: Any) -> Any:
        """As `Emitter.emit`. LiteRT loads no convolution without a bias, so one that is left out
        is zero. `bias=None` really gives none."""
        result = super().emit(op, *operands, **named)
        is_left_out = len(operands) < 3 and "bias" not in named
        if is_left_out and op.is_convolution:
            self.nodes[-1].inputs.append(_zero_bias(self.nodes[-1]))
        return result


def _zero_bias(layer: Node) -> Value:
    count = hint(shape_of(layer.filter)[layer.op.filter_axis])
    data, weights = layer.x.quantization, layer.filter.quantization
    if not (data and weights):
        return Value.constant(np.zeros(count, np.float32))
    zeros = np.zeros(count, np.int64 if layer.x.dtype is DType.INT16 else np.int32)
    return Value.constant(zeros, Quantization.of(data.scale * np.array(weights.scales)))


class GraphBuilder(UserEmitter):
    """An emitter that also has inputs, and that ends by putting its nodes into a graph."""

    def __init__(self, name: str = "main") -> None:
        super().__init__()
        self.name = name
        self.inputs: list[Value] = []

    def input(
        self,
        shape: Iterable[int | None],
        dtype: DType = DType.FLOAT32,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Value:
        """Add an input. None or -1 is a size that is chosen at run time."""
        dims = tuple(symbol() if size is None or size == -1 else size for size in shape)
        self.inputs.append(Value(name or f"input_{len(self.inputs)}", dtype, dims, quantization))
        return self.inputs[-1]

    def graph(self, *outputs: Value) -> Graph:
        graph = Graph(self.name)
        for number, node in enumerate(self.nodes):
            node.version = node.op.version(node)
            node.origin = Origin(number)
            graph.insert(node)
        graph.set_interface(self.inputs, outputs)
        for number, value in enumerate(outputs):
            value.name = value.name or f"output_{number}"
        for value in graph.values():
            stem = value.producer.kind.lower() if value.producer else "constant"
            value.name = value.name or graph.fresh_name(stem)
            value.declared = value.declared or declare(value)
        graph.revision = 0
        return graph

    def model(self, *outputs: Value, subgraphs: Iterable[Graph] = ()) -> Model:
        """The model of this graph, with one signature."""
        graph = self.graph(*outputs)
        inputs, results = (
            {value.name: value for value in side} for side in (graph.inputs, outputs)
        )
        signature = Signature("serving_default", graph, inputs, results)
        return Model([graph, *subgraphs], signatures=[signature])
