"""Creating nodes: `b.Add(x, 1.0, activation=Activation.RELU)`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from circle_rewrite.ir import (
    Declared,
    Dim,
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
    is_static,
    marked,
    symbol,
)
from circle_rewrite.ops.inference import result_dtypes, result_shapes, set_results
from circle_rewrite.ops.registry import op_by_spelling
from circle_rewrite.ops.shapes import ShapeError, expect

INHERITED: Any = "inherited"


class Emitter:
    """Makes nodes with inferred results. It adds none of them to a graph."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def __getattr__(self, spelling: str) -> Callable[..., Any]:
        return partial(self.emit, op_by_spelling(spelling))

    def constant(
        self, numbers: Any, dtype: DType | None = None, quantization: Quantization | None = None
    ) -> Value:
        """A constant of these stored numbers. Python's and NumPy's default types become 32-bit."""
        array = np.asarray(numbers, dtype.numpy if dtype else None)
        if not dtype and array.dtype in (np.float64, np.int64):
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        return Value.constant(array, quantization)

    def emit(
        self,
        op: Op,
        *operands: Any,
        dtype: DType | None = None,
        quantization: Quantization | None = INHERITED,
        **named: Any,
    ) -> Any:
        """Make a node and return its result, or a list for SPLIT, UNPACK and the like.

        Operands are values, None, or numbers and arrays, which become constants. `named` holds
        further operands and the options; an option that is not given is neutral. The result of
        an operator that only moves data is quantized like that data.
        """
        given = [*operands, *(named.pop(name, None) for name in op.operands[len(operands) :])]
        # TRANSPOSE_CONV counts its operands to find the bias; the others expect a -1 there.
        while given and given[-1] is None and op.name != "FULLY_CONNECTED":
            given.pop()
        if unknown := named.keys() - op.defaults.keys():
            raise TypeError(f"{op.name} has no option {', '.join(sorted(unknown))}")
        node = Node(op, self._operands(op, given), {**op.defaults, **op.neutral, **named})
        shapes = result_shapes(node)
        data = node.data
        for _ in [None] if shapes is None else shapes:
            node.add_output(Value("", dtype or (data[0].dtype if data else DType.FLOAT32), None))
        for value, result_type in zip(node.outputs, result_dtypes(node), strict=True):
            value.dtype = dtype or result_type
            value.quantization = (
                self._quantization(node) if quantization is INHERITED else quantization
            )
        set_results(node, shapes)
        if op.implied_options:
            implied = op.implied_options(node)
            if "pot_scale_int16" in named:
                implied.pop("pot_scale_int16", None)
            node.options = {**node.options, **implied}
        self.nodes.append(node)
        is_list = op.name in ("SPLIT", "SPLIT_V", "UNPACK") or len(node.outputs) != 1
        return list(node.outputs) if is_list else node.output

    def like(self, node: Node, *operands: Any, **changes: Any) -> Any:
        """A copy of `node` with other leading operands, and other operands or options by name.

        The results keep their type and per-tensor quantization unless `changes` says otherwise.
        """
        op = node.op
        inputs = (
            list(operands)
            if op.variadic and operands
            else [*operands, *node.inputs[len(operands) :]]
        )
        inputs += [None] * (len(op.operands) - len(inputs))
        for name in changes.keys() & op.positions.keys():
            inputs[op.positions[name]] = changes.pop(name)
        options = {name: node.options[name] for name in op.defaults if name != "new_shape"}
        if not op.moves_data and node.outputs:
            options.update(dtype=node.output.dtype, quantization=node.output.quantization)
        results = self.emit(op, *inputs, **{**options, **changes})
        self.nodes[-1].version = node.version
        return results

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """RESHAPE to a shape of which at most one size is symbolic."""
        sizes = marked(shape)
        unambiguous = sizes.count(-1) == 0 or (sizes.count(-1) == 1 and 0 not in sizes)
        expect(unambiguous, "the shape has more than one size that is only known at run time")
        result: Value = self.Reshape(x, sizes)
        return result

    def needed_for(self, results: Iterable[Value]) -> list[Node]:
        """Those of its nodes that lead to these values, in order."""
        wanted, needed = set(results), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                needed.append(node)
                wanted.update(node.operands)
        return needed[::-1]

    def _operands(self, op: Op, given: list[Any]) -> list[Value | None]:
        data = [
            v for i, v in enumerate(given) if isinstance(v, Value) and i not in op.index_positions
        ]
        model = next((value for value in data if value.dtype is not DType.BOOL), None)
        inputs = []
        for position, operand in enumerate(given):
            if operand is None or isinstance(operand, Value):
                inputs.append(operand)
            elif position in op.index_positions:
                sizes = np.asarray(operand, np.float64)
                fits = not sizes.size or -(2**31) <= sizes.min() <= sizes.max() < 2**31
                expect(fits, "a size does not fit int32")
                inputs.append(self.constant(operand, DType.INT32))
            elif model is None or np.asarray(operand).dtype == bool:
                inputs.append(self.constant(operand))
            else:
                expect(not model.quantization, "a new constant needs its own quantization")
                is_whole = not model.dtype.is_integer or not np.any(np.mod(operand, 1))
                expect(is_whole, f"a constant with a fraction does not fit {model.dtype}")
                inputs.append(self.constant(operand, model.dtype))
        return inputs

    def _quantization(self, node: Node) -> Quantization | None:
        if not node.op.moves_data or not (quantization := node.data[0].quantization):
            return None
        if not quantization.per_tensor and node.kind != "DENSIFY":
            raise ShapeError("the axis of a per-channel quantization would be lost")
        return quantization


class GraphBuilder(Emitter):
    """Builds a whole graph or model from nothing."""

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

    def opaque(self, op: Op, *operands: Value, results: Sequence[Value], **options: Any) -> Node:
        """Add an operator whose results cannot be inferred, such as a custom one or a WHILE."""
        node = Node(op, operands, {**op.defaults, **options})
        for value in results:
            node.add_output(value)
        self.nodes.append(node)
        return node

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


def declare(value: Value) -> Declared:
    """A value's inferred shape as a file states it."""
    shape = value.shape
    if shape is None:
        return Declared((), None, False)
    if is_static(shape):
        return Declared(shape, None, True)
    sizes = tuple(d if isinstance(d, int) else min(max(hint(d), 1), 2**31 - 1) for d in shape)
    return Declared(sizes, tuple(marked(shape)), True)


def written_shape(value: Value, graph: Graph) -> Declared:
    """The interface and untouched graphs keep the file's words. Elsewhere inference wins."""
    is_inner = not (value.is_input or value.is_output or value.is_constant)
    if not value.declared or (graph.revision and is_inner and is_static(value.shape)):
        return declare(value)
    return value.declared
