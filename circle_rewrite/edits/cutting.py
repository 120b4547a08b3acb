"""Choosing the signature, and the tensors that the main graph starts and ends at."""

from collections import Counter
from collections.abc import Mapping, Sequence

from circle_rewrite.edits.liveness import drop_graphs, prune
from circle_rewrite.edits.naming import Names
from circle_rewrite.edits.ports import signatures_of, stand_in
from circle_rewrite.edits.request import Edits
from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Model, Value
from circle_rewrite.ir.cloning import Cloner
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops import declare, infer_model, stored_shape
from circle_rewrite.support.spelling import unknown


def keep_signature(model: Model, key: str) -> None:
    signatures = {signature.key: signature for signature in model.signatures}
    if key not in signatures:
        present = ", ".join(map(repr, signatures)) or "none"
        raise UsageError(f"{unknown('signature', key, signatures)} (the model has {present})")
    kept, before = signatures[key], reachable(model.entry_graphs())
    model.signatures = [kept]
    if kept.graph is not model.main:
        model.set_graphs([kept.graph, *(g for g in model.graphs if g is not kept.graph)])
    drop_graphs(model, before)


def cut(model: Model, edits: Edits, notes: list[str]) -> None:
    graph, before = model.main, reachable(model.entry_graphs())
    inputs, outputs, added = _resolve(model, edits.inputs, edits.outputs, edits.add_outputs)
    former_inputs, used = graph.inputs, {value for value in graph.inputs if _is_needed(value)}
    outputs = outputs or list(graph.outputs)
    outputs += [value for value in added if value not in outputs]
    set_ends(model, inputs or former_inputs, outputs)
    for signature in signatures_of(model, graph):
        own = list(signature.outputs.values())
        signature.outputs = _keyed(signature.outputs, outputs if edits.outputs else own + added)
    if edits.inputs or edits.outputs:
        prune(model, graph)
    if missing := [v for v in former_inputs if not v.is_input and _is_needed(v)]:
        raise UsageError(f"the outputs also depend on {missing[0].name!r}: add it to the inputs")
    idle = [v for v in graph.inputs if not _is_needed(v) and (v in used or v not in former_inputs)]
    for value in idle:
        notes.append(f"no output needs the input {value.name!r}, {'kept' if inputs else 'dropped'}")
    if not inputs:
        graph.set_interface([value for value in graph.inputs if value not in idle], outputs)
    for signature in signatures_of(model, graph):
        own = [value for value in signature.inputs.values() if value.is_input]
        signature.inputs = _keyed(signature.inputs, inputs or own)
    drop_graphs(model, before)
    infer_model(model)


def set_ends(model: Model, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """Make these tensors the main graph's interface. No operator is removed."""
    for value in (*inputs, *outputs):
        if not (value.is_input or value.is_output or value.is_constant) and value.shape is not None:
            value.declared = declare(value)
    for value in inputs:
        if not value.is_input:
            if value.is_variable:
                raise UsageError(f"{value.name!r} is a variable, and cannot be an input")
            if value.producer:
                stand_in(value)
            value.buffer = value.sparsity = value.elements = None
            # The caller is free to pass sizes that the dropped operators would have tied together.
            value.shape = stored_shape(value)
    model.main.set_interface(inputs, outputs)
    model.main.unused = [v for v in model.main.unused if not (v.is_input or v.is_output)]


def ending_at(model: Model, ends: Sequence[Value], *, keep_state: bool = False) -> Model:
    """A copy that ends at these tensors, for comparing the model there."""
    cloner = Cloner({})
    copy = cloner.model(model)
    set_ends(copy, copy.main.inputs, [cloner.twins[value] for value in ends])
    copy.signatures = []
    prune(copy, copy.main, keep_state=keep_state)
    return copy


def _resolve(model: Model, *lists: Sequence[str]) -> list[list[Value]]:
    names, resolved = Names(model), []
    for given in lists:
        values = []
        for name in given:
            found = names.find(name)
            if model.main not in found:
                key = signatures_of(model, next(iter(found)))[0].key
                raise UsageError(
                    f"{name!r} belongs to signature {key!r}: select that one to cut it"
                )
            values.append(found[model.main])
        if twice := [value for value, count in Counter(values).items() if count > 1]:
            raise UsageError(f"{twice[0].name!r} is listed twice")
        resolved.append(values)
    return resolved


def _is_needed(value: Value) -> bool:
    return bool(value.uses) or value.is_output


def _keyed(former: Mapping[str, Value], values: Sequence[Value]) -> dict[str, Value]:
    """One side of a signature. Tensors keep their keys, and new ones go by their names."""
    keys: dict[Value, list[str]] = {}
    for key, value in former.items():
        keys.setdefault(value, []).append(key)
    taken = {key for value in values for key in keys.get(value, ())}
    for value in values:
        if value not in keys:
            key = value.name or f"tensor_{value.position}"
            while key in taken:
                key += "_"
            taken.add(key)
            keys[value] = [key]
    return {key: value for value in values for key in keys[value]}
