"""Replaces float operators by integer ones, with conversions wherever the two meet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Quantization, Value
from circle_rewrite.ops import Emitter, real_constant
from circle_rewrite.quantization.layers import integer_layer
from circle_rewrite.quantization.loops import Carried
from circle_rewrite.quantization.lstm import integer_lstm
from circle_rewrite.quantization.precision import FLOAT
from circle_rewrite.quantization.ranges import covering
from circle_rewrite.quantization.scales import Format, Scales, integer_source
from circle_rewrite.quantization.weights import Rounded, Weights
from circle_rewrite.rewrite.transaction import Transaction


@dataclass(frozen=True)
class Recipe:
    """All that has been decided, for every graph of the model."""

    types: Mapping[Node, DType]
    scales: Scales
    carried: Sequence[Carried]
    weights: Mapping[Node, Weights]
    gates: Mapping[Node, dict[int, Rounded]]
    misread: Callable[[Node], str | None]
    """Why firmware would get a node wrong."""

    def format_of(self, variable: Carried) -> Format:
        return self.scales.of(variable.parameter, variable.dtype)


class Conversion:
    """Stages it for one graph. With a `port_type`, each input and output passes through it."""

    def __init__(self, edit: Transaction, recipe: Recipe, port_type: DType | None) -> None:
        self._edit, self._recipe, self._port_type = edit, recipe, port_type
        self._types, self._scales = recipe.types, recipe.scales
        self._forms: dict[Value, dict[Format, Value]] = {}
        """The integer tensors for each float one. The first is the finest."""
        self._computed: set[Value] = set()
        """The float tensors that now come into being as integers."""
        self._carried = {(each.loop, each.position): each for each in recipe.carried}
        self._own = {e.position: e for e in recipe.carried if edit.graph in e.loop.subgraphs}
        """The variables of the loop whose body or condition this graph is."""

    def stage(self) -> None:
        edit, graph = self._edit, self._edit.graph
        inputs = [
            self._parameter(n, v) if n in self._own else v for n, v in enumerate(graph.inputs)
        ]
        loops = {loop for loop, _ in self._carried}
        for node in graph:
            b = Emitter()
            if node in self._types:
                self._convert(b, node, self._types[node])
            elif node in loops:
                self._convert_loop(b, node)
            elif node.kind == "QUANTIZE" and node.x in self._computed:
                result = Format(node.output.dtype, node.output.quantization)
                edit.replace(node.output, self._stored(b, node.x, result))
            else:
                self._leave(b, node)
            edit.insert(b.nodes, node)
        if self._own:
            b, outputs = Emitter(), list(graph.outputs)
            for n, variable in self._own.items():
                if graph is variable.loop.body_subgraph:
                    outputs[n] = self._stored(b, outputs[n], self._recipe.format_of(variable))
            edit.insert(b.nodes, graph)
            edit.set_interface(graph, inputs, outputs)
            edit.remove_if_unused(graph)

    def _parameter(self, position: int, old: Value) -> Value:
        stored, b = self._recipe.format_of(self._own[position]), Emitter()
        new = Value("", stored.dtype, old.shape, stored.quantization)
        new.declared = old.declared
        self._adopt(b, old, new)
        self._edit.insert(b.nodes, next(iter(self._edit.graph), self._edit.graph))
        return new

    def _convert(self, b: Emitter, node: Node, dtype: DType) -> None:
        recipe, is_real = self._recipe, node.output.dtype is FLOAT
        result = self._scales.of(node.output, dtype) if is_real else Format(node.output.dtype, None)
        if node in recipe.weights:
            x = self._operand(b, node, node.x, dtype, result)
            integer_layer(b, node, x, recipe.weights[node], result, recipe.misread)
        elif node in recipe.gates:
            assert result.quantization
            x = self._operand(b, node, node.x, dtype, result)
            integer_lstm(b, node, x, recipe.gates[node], result.quantization)
        else:
            operands = [v and self._operand(b, node, v, dtype, result) for v in node.inputs]
            has_option = "asymmetric_quantize_inputs" in node.options
            changes = {"asymmetric_quantize_inputs": False} if has_option else {}
            b.like(node, *operands, **changes, **result._asdict())
        self._take_place(b, node)

    def _convert_loop(self, b: Emitter, loop: Node) -> None:
        operands, results = list(loop.operands), [value.copy() for value in loop.outputs]
        for position, result in enumerate(results):
            if variable := self._carried.get((loop, position)):
                stored = self._recipe.format_of(variable)
                result.dtype, result.quantization = stored
                operands[position] = self._stored(b, operands[position], stored)
        b.opaque(loop.op, *operands, results=results, **loop.options)
        self._take_place(b, loop)

    def _take_place(self, b: Emitter, node: Node) -> None:
        """Of the node, by the one that was built last."""
        twin = b.nodes[-1]
        for each in b.nodes:
            each.version = 1
        if node.has_effects:
            self._edit.remove(node)
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            new.shape = old.shape
            if new.dtype is old.dtype:
                self._edit.replace(old, new)
            else:
                self._adopt(b, old, new)

    def _adopt(self, b: Emitter, old: Value, new: Value) -> None:
        """An integer tensor for a float one, which stays only if something needs floats."""
        self._forms[old] = {Format(new.dtype, new.quantization): new}
        self._computed.add(old)
        is_returned = any(
            value is old and n not in self._own for n, value in enumerate(self._edit.graph.outputs)
        )
        is_needed = is_returned or not all(map(self._takes_integers, old.uses))
        is_needed |= old.is_output and not self._own  # A signature may name an inner tensor.
        new.name = f"{old.name}_{new.dtype}" if is_needed else old.name
        if is_needed:
            self._edit.replace(old, b.Dequantize(self._at_port(b, old)))

    def _takes_integers(self, use: tuple[Node, int]) -> bool:
        return use[0] in self._types or use[0].kind == "QUANTIZE" or use in self._carried

    def _at_port(self, b: Emitter, value: Value) -> Value:
        if value.is_output and self._port_type:
            return self._stored(b, value, self._scales.of(value, self._port_type))
        return next(iter(self._forms[value].values()))

    def _leave(self, b: Emitter, node: Node) -> None:
        """A node that stays float still reads and writes an integer interface."""
        if not self._port_type or node.kind in ("QUANTIZE", "DEQUANTIZE"):
            return
        for position, value in enumerate(node.inputs):
            if value and value.is_input and value.dtype is FLOAT:
                stored = self._stored(b, value, self._scales.of(value, self._port_type))
                self._edit.set_operand(node, position, b.Dequantize(stored))
        for value in node.outputs:
            if value.is_output and value.dtype is FLOAT:
                after = Emitter()
                stored = self._stored(after, value, self._scales.of(value, self._port_type))
                self._edit.replace(value, after.Dequantize(stored))
                del self._forms[value]
                self._edit.insert(after.nodes, node.next or self._edit.graph)

    def _operand(self, b: Emitter, node: Node, value: Value, dtype: DType, result: Format) -> Value:
        if value.dtype is not FLOAT:
            return value
        if node.op.shares_scale and result.quantization:
            return self._stored(b, value, result)
        if (numbers := real_constant(value)) is None:
            return self._stored(b, value, self._scales.of(value, dtype))
        scale = _own_scale(numbers, dtype, is_matrix=bool(node.op.macs))
        return Value.constant(scale.quantize(numbers, dtype), scale)

    def _stored(self, b: Emitter, value: Value, wanted: Format) -> Value:
        if wanted.quantization and (numbers := real_constant(value)) is not None:
            stored = wanted.quantization.quantize(numbers, wanted.dtype)
            return Value.constant(stored, wanted.quantization)
        forms = self._forms.setdefault(value, {})
        if not forms and (source := integer_source(value)):
            forms[Format(source.dtype, source.quantization)] = source
        if value.is_input and self._port_type and not forms:
            port = self._scales.of(value, self._port_type)
            forms[port] = b.Quantize(value, **port._asdict())
        if wanted not in forms:
            # An integer input has one scale. Any other float tensor is the better source.
            has_origin = value in self._computed or integer_source(value)
            is_chained = has_origin or (value.is_input and self._port_type)
            source = next(iter(forms.values())) if is_chained else value
            forms[wanted] = b.Quantize(source, **wanted._asdict())
        return forms[wanted]


def _own_scale(numbers: Array, dtype: DType, is_matrix: bool) -> Quantization:
    """Fast kernels want a matrix without a zero point."""
    low, high = float(numbers.min(initial=0)), float(numbers.max(initial=0))
    if is_matrix:
        return Quantization.of((max(-low, high) or 1) / np.iinfo(dtype.numpy).max)
    return covering(low, high, dtype)
