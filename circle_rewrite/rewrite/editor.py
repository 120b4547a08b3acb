"""`edit`: a user's own changes to a graph, made in one transaction."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.ir import (
    Array,
    Dim,
    DType,
    Graph,
    Model,
    Node,
    Origin,
    Quantization,
    Value,
    is_static,
    same_quantization,
    symbol,
)
from circle_rewrite.ir.rollback import restored_on_error
from circle_rewrite.ir.walks import execution_order
from circle_rewrite.ops.validation import first_problem, type_problem
from circle_rewrite.rewrite import safety
from circle_rewrite.rewrite.interface import Side, require_entry_point, set_interface
from circle_rewrite.rewrite.real_numbers import RealEmitter
from circle_rewrite.rewrite.refusal import REFUSALS, require
from circle_rewrite.rewrite.rescaling import (
    accumulator_scales,
    are_alike,
    bias_in_step,
    check_readers,
)
from circle_rewrite.rewrite.rewriter import Rewriter, Session


class Editor(RealEmitter):
    """The builder that rules use, plus `replace`, and the changes to inputs and outputs."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._own_values = set(graph.values())
        self._replacements: dict[Value, Value] = {}
        self._without_scale: set[Value] = set()
        """The constants whose new numbers came with no quantization."""
        self._inputs, self._outputs = Side("input", graph.inputs), Side("output", graph.outputs)

    def add_input(
        self,
        shape: Iterable[Dim | None],
        dtype: DType = DType.FLOAT32,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Value:
        """A new last input. None or -1 is a size that is chosen at run time."""
        value = self._new_input(shape, dtype, quantization)
        self._inputs.added[value] = name
        return value

    def replace_input(
        self,
        old: Value,
        shape: Iterable[Dim | None],
        dtype: DType = DType.FLOAT32,
        quantization: Quantization | None = None,
    ) -> Value:
        """A new input with the place and name of `old`, whose readers then need a `replace`."""
        value = self._new_input(shape, dtype, quantization)
        self._inputs.retire(old, value)
        return value

    def drop_input(self, old: Value) -> None:
        """Nothing may read it when the block ends, so `replace` it if something does."""
        self._inputs.retire(old)

    def add_output(self, value: Value, name: str | None = None) -> None:
        self._outputs.added[self._new_output(value)] = name

    def replace_output(self, old: Value, new: Value) -> None:
        """`new` gets the place and name of `old`, and may have any shape and type."""
        new = self._new_output(new)
        layer, former = new.producer, old.producer
        is_new_head = layer and former and layer.op is former.op and layer.op.is_layer
        if is_new_head and layer in self.nodes and new.dtype is old.dtype:
            new.quantization = new.quantization or old.quantization
        self._outputs.retire(old, new)

    def drop_output(self, old: Value) -> None:
        self._outputs.retire(old)

    def _new_input(
        self, shape: Iterable[Dim | None], dtype: DType, quantization: Quantization | None
    ) -> Value:
        dims = tuple(symbol() if size is None or size == -1 else size for size in shape)
        if any(isinstance(size, int) and size < 0 for size in dims):
            raise UsageError(f"an input cannot have the shape {list(dims)}")
        self._own_values.add(value := Value("", dtype, dims, quantization))
        return value

    def _new_output(self, value: Value) -> Value:
        """Each output is a tensor of its own, which an operator writes."""
        if not isinstance(value, Value):
            raise UsageError(f"an output is a Value, not a {type(value).__name__}")
        is_taken = value.is_output or value in self._outputs.newcomers
        return self.identity(value) if is_taken or not value.producer else value

    def replace(self, old: Value, new: Any) -> None:
        """When the block ends, all that read `old` get `new`: a value, or a constant's numbers.

        The new nodes that compute `new` may read `old`, and get what it was.
        """
        if old not in self._own_values:
            raise UsageError(f"cannot replace {old!r}: it is no tensor of the graph being edited")
        try:
            require(old not in self._replacements, "it is replaced already")
            new = self._typed_like(old, new if isinstance(new, Value) else self.constant(new))
            safety.check_result(old, new, _changes(old, new))
        except REFUSALS as refusal:
            raise UsageError(f"cannot replace {old.name!r}: {refusal}") from refusal
        if new is not old:
            self._replacements[old] = new

    def _typed_like(self, old: Value, new: Value) -> Value:
        """What is new and states no quantization takes that of the old value."""
        if new in self.chosen and not same_quantization(new.quantization, old.quantization):
            return self._rescaled_like(old, new)
        if new in self._own_values or new.quantization:
            return new
        if (numbers := new.array) is None:
            new.quantization = old.quantization if new.producer in self.nodes else None
            return new
        typed = self.constant(numbers, old.dtype, old.quantization)
        fits = old.dtype.is_float or np.array_equal(typed.array, numbers)  # type: ignore[arg-type]
        advice = ": for real ones, give `old.quantization.quantize(reals, old.dtype)`"
        require(
            fits, f"{old.dtype} cannot hold the new numbers{advice if old.quantization else ''}"
        )
        self._without_scale.add(old)
        return typed

    def _rescaled_like(self, old: Value, new: Value) -> Value:
        """The operator itself gives the wanted scale, if it can and nothing else relies on it."""
        assert new.producer
        op, taken = new.producer.op, [*self._replacements.values(), *self._outputs.newcomers]
        is_read = new in taken or any(new in node.operands for node in self.nodes)
        is_free = op.rescales and not (op.shares_scale or op.fixed_scales or is_read)
        if is_free and new.dtype is old.dtype and old.quantization:
            new.quantization = old.quantization
            return new
        is_real = old.quantization or old.dtype is DType.FLOAT32
        return self.stored_as(new, old.dtype, old.quantization) if is_real else new

    def _commit(self, rewriter: Rewriter) -> None:
        inputs, outputs, graph = self._inputs, self._outputs, rewriter.graph
        if not (inputs or outputs):
            self._replace_all(rewriter, [])
            return
        require_entry_point(rewriter.session.model, graph)
        # Until the replacements are made, the graph has both its old and its new inputs.
        present = [value for value in outputs.newcomers if value in self._own_values]
        staying = [value for value in graph.outputs if value not in outputs.successors]
        graph.set_interface([*graph.inputs, *inputs.newcomers], [*staying, *present])
        staged = [value for value in outputs.newcomers if value not in present]
        places = {v: (v.producer, v.producer.outputs.index(v)) for v in staged if v.producer}
        self._replace_all(rewriter, staged)
        outputs.follow({value: node.outputs[index] for value, (node, index) in places.items()})
        set_interface(rewriter.session.model, graph, inputs, outputs)

    def _replace_all(self, rewriter: Rewriter, new_outputs: list[Value]) -> None:
        read = [*self._replacements.values(), *new_outputs]
        read += [value for node in self.nodes for value in node.operands]
        known = self._own_values.union(value for node in self.nodes for value in node.outputs)
        for value in read:
            is_new_constant = value.is_constant and not (value.uses or value.is_output)
            require(value in known or is_new_constant, f"{value.name!r} is of another graph")
        graph = rewriter.graph
        origins = [value.producer.origin for value in self._replacements if value.producer]
        check_readers(rescaled := self._rescaled())
        layers = {node for value in self._replacements for node in value.users}.union(self.nodes)
        biases = {node: self._bias_scales(node) for node in (*graph, *self.nodes) if node in layers}
        retyped = [node for value in rescaled for node in value.users]
        change = rewriter.transaction(graph.name)
        change.insert(self.nodes, graph, Origin(*origins))
        for old in self._replacements:
            new = self._final(old)
            change.update(old, **_changes(old, new))
            change.replace(old, new)
        if new_outputs:
            change.set_interface(graph, graph.inputs, [*graph.outputs, *new_outputs])
        change.commit()
        for node, meant in biases.items():
            if node.graph and meant is not None and (bias := bias_in_step(node, meant)):
                change = rewriter.transaction(node, forced=True)
                change.set_operand(node, node.op.positions["bias"], bias, "bias")
                change.commit()
        for node in retyped:  # A scale for each channel can need a later kernel.
            node.version = max(node.version, node.op.version(node))
        for node in self.nodes:
            problem = node.graph and type_problem(node)
            require(not problem, str(problem))
        if (order := execution_order(graph)) != list(graph):
            with rewriter.transaction(graph.name) as change:
                for node in order:
                    change.move(node)

    def _rescaled(self) -> dict[Value, Quantization]:
        """The constants that get another quantization."""
        found = {
            old: _changes(old, self._final(old)).get("quantization") for old in self._replacements
        }
        rescaled = {
            old: new
            for old, new in found.items()
            if new and not same_quantization(old.quantization, new)
        }
        for old, new in rescaled.items():
            fits = new.scheme or new.per_tensor or (is_static(old.shape) and new.fits(old.shape))
            require(fits, f"the new scales of {old.name!r} do not fit its axis {new.axis}")
        return rescaled

    def _bias_scales(self, layer: Node) -> Array | None:
        """What one step of an integer layer's bias stands for, once the replacements are made."""
        if (scales := accumulator_scales(layer)) is None:
            return None
        bias = layer.bias
        if layer in self.nodes or (bias in self._replacements and bias not in self._without_scale):
            stated = (bias if layer in self.nodes else self._final(bias)).quantization
            return np.array(stated.scales) if stated else None
        if bias in self._without_scale:
            later = layer.copy(value and self._final(value) for value in layer.inputs)
            new = accumulator_scales(later)
            is_clear = new is None or are_alike(new, scales)
            require(is_clear, f"{layer} gets other scales, so its new bias has to state its own")
        return scales

    def _final(self, value: Value) -> Value:
        """A replacement may be replaced in turn."""
        seen = set()
        while value in self._replacements:
            require(value not in seen, f"{value.name!r} would replace itself, in a circle")
            seen.add(value)
            value = self._replacements[value]
        return value


def _changes(old: Value, new: Value) -> dict[str, Any]:
    """Weights may get other scales, and so may an output that no operator reads."""
    is_free = (old.is_constant and new.is_constant) or (old.is_output and not old.uses)
    has_scales = old.quantization and new.quantization
    return {"quantization": new.quantization} if is_free and has_scales else {}


@contextmanager
def edit(model: Model, graph: Graph | None = None) -> Iterator[Editor]:
    """Change the main graph, or another of the model's, when the block ends.

    Nodes that nothing needs any more go. After any exception, the model is as it was.
    """
    require_model(model, "edit")
    graph = graph or model.main
    if graph not in model.graphs:
        raise UsageError(f"{graph!r} is no graph of this model")
    if model.sealed:
        raise ModelError(f"the model cannot be edited, because {model.sealed}")
    with restored_on_error(model):
        try:
            editor = Editor(graph)
            yield editor
            editor._commit(Rewriter(Session(model), graph, model.graphs.index(graph)))
            problem = first_problem(model)
            require(not problem, str(problem))
        except REFUSALS as refusal:
            raise UsageError(f"the edit is refused: {refusal}") from refusal


def require_model(model: object, function: str) -> None:
    if not isinstance(model, Model):
        given = type(model).__name__
        raise UsageError(f"{function} takes a Model, not a {given}: call load(...) first")
