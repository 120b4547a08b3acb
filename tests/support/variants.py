"""From one example that a rule fires on, the nearby graphs that rewriters have got wrong."""

from functools import partial

from circle_rewrite.ir import Activation, DType, is_static, symbol
from circle_rewrite.ops import Emitter, infer_model, stored_constant
from tests.support.graphs import copy
from tests.support.quantizing import to_int8


def variants(example):
    """(description, model) pairs. Some are not valid models, and then do not run."""
    changes = {"a dynamic batch": dynamic_batch, "int8": to_int8}
    for index, node in enumerate(example.main):
        if node.outputs and not node.output.is_output and not stored_constant(node.output):
            changes[f"{node} as an output"] = partial(_expose, index=index)
            changes[f"an extra user of {node}"] = partial(_add_user, index=index)
        if node.options.get("activation") == Activation.NONE:
            for activation in (Activation.RELU, Activation.RELU_N1_TO_1):
                activate = partial(_activate, index=index, activation=activation)
                changes[f"{activation.name} in {node}"] = activate
        if len(node.inputs) == len(node.data) == 2:
            changes[f"swapped operands of {node}"] = partial(_swap, index=index)
    changes["shared constants"] = _share_constants
    for description, change in changes.items():
        model = copy(example)
        if change(model) is not False:
            yield description, copy(model)


def _add_outputs(model, values):
    graph = model.main
    for value in values:
        value.name = value.name or graph.fresh_name("extra")
        for signature in model.signatures[:1]:
            signature.outputs[value.name] = value
    graph.set_interface(graph.inputs, [*graph.outputs, *values])


def _node(model, index):
    return list(model.main)[index]


def _expose(model, index):
    _add_outputs(model, [_node(model, index).output])


def _read(model, values):
    """Give each value a user that no rule removes."""
    emitter = Emitter()
    results = [emitter.Pack(value, value) for value in values]
    for node in emitter.nodes:
        model.main.insert(node)
    _add_outputs(model, results)


def _can_read(value):
    return value.shape is not None and (not value.quantization or value.quantization.per_tensor)


def _add_user(model, index):
    value = _node(model, index).output
    return _can_read(value) and _read(model, [value])


def _share_constants(model):
    readable = filter(_can_read, model.main.values())
    constants = [v for v in readable if v.is_constant and v.dtype is not DType.FLOAT16]
    return bool(constants) and _read(model, constants)


def _activate(model, index, activation):
    node = _node(model, index)
    node.options = {**node.options, "activation": activation}


def _swap(model, index):
    node = _node(model, index)
    first, second = node.inputs
    model.main.set_input(node, 0, second)
    model.main.set_input(node, 1, first)


def dynamic_batch(model):
    for value in model.main.inputs:
        if value.shape and is_static(value.shape):
            value.shape = (symbol(value.shape[0]), *value.shape[1:])
    for value in model.main.values():
        value.declared = None
    infer_model(model)
