"""From one example that a rule fires on, the nearby graphs that rewriters have got wrong."""

from functools import partial

import numpy as np

from circle_rewrite.ir import Activation, Buffer, DType, Quantization, Value, is_static, symbol
from circle_rewrite.ops import Emitter, infer_model, stored_constant
from circle_rewrite.verification.inputs import SIGNED_STYLES, draw, entries
from circle_rewrite.verification.runners import InterpreterDied
from tests.support.graphs import copy
from tests.support.interpreter import run

_LINEAR = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")


def variants(example):
    """(description, model) pairs. Some are not valid models, and then do not run."""
    changes = {"a dynamic batch": dynamic_batch, "int8": to_int8}
    for index, node in enumerate(example.main):
        if node.outputs and not node.output.is_output and not stored_constant(node.output):
            changes[f"{node} as an output"] = partial(_expose, index=index)
            changes[f"an extra user of {node}"] = partial(_add_user, index=index)
        if node.options.get("activation") == Activation.NONE:
            for activation in (Activation.RELU, Activation.RELU_N1_TO_1):
                changes[f"{activation.name} in {node}"] = partial(
                    _activate, index=index, activation=activation
                )
        if len(node.inputs) == len(node.data) == 2:
            changes[f"swapped operands of {node}"] = partial(_swap, index=index)
    changes["shared constants"] = _share_constants
    for description, change in changes.items():
        model = copy(example)
        if change(model) is not False:
            yield description, copy(model)


def add_outputs(model, values):
    graph = model.main
    for value in values:
        value.name = value.name or graph.fresh_name("extra")
        for signature in model.signatures[:1]:
            signature.outputs[value.name] = value
    graph.set_interface(graph.inputs, [*graph.outputs, *values])


def _node(model, index):
    return list(model.main)[index]


def _expose(model, index):
    add_outputs(model, [_node(model, index).output])


def _read(model, values):
    """Give each value a user that no rule removes."""
    emitter = Emitter()
    results = [emitter.Pack(value, value) for value in values]
    for node in emitter.nodes:
        model.main.insert(node)
    add_outputs(model, results)


def _can_read(value):
    return value.shape is not None and (not value.quantization or value.quantization.per_tensor)


def _add_user(model, index):
    value = _node(model, index).output
    return _can_read(value) and _read(model, [value])


def _share_constants(model):
    constants = [
        v
        for v in model.main.values()
        if v.is_constant and _can_read(v) and v.dtype is not DType.FLOAT16
    ]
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


def to_int8(model):
    """Quantize a float model as a converter would, with ranges from one run."""
    graph = model.main
    computed = [v for node in graph for v in node.outputs if v.dtype is DType.FLOAT32]
    if not computed or any(v.quantization or v.dtype is DType.FLOAT16 for v in graph.values()):
        return False
    probe = copy(model)
    names = {value.name: value for value in probe.main.values()}
    probe.main.set_interface(probe.main.inputs, [names[value.name] for value in computed])
    probe.signatures = []
    arrays = list(draw(entries(probe)[0], SIGNED_STYLES[0], seed=0).calls[0].values())
    try:
        seen = dict(zip([*graph.inputs, *computed], [*arrays, *run(probe, *arrays)], strict=True))
    except (RuntimeError, InterpreterDied):
        return False
    for value in graph.inputs:
        if value.dtype is DType.FLOAT32:
            value.dtype, value.quantization = DType.INT8, _covering(seen[value])
    for node in graph:
        _quantize_node(graph, node, seen)
    return True


def _covering(numbers):
    finite = np.append(numbers[np.isfinite(numbers)], [-1e-2, 1e-2])
    scale = (finite.max() - finite.min()) / 255
    return Quantization.of(scale, round(-128 - finite.min() / scale))


def _quantize_node(graph, node, seen):
    shares_scale = node.op.moves_data or node.kind.endswith("POOL_2D")
    shared = (
        next((v.quantization for v in node.data if v.quantization), None) if shares_scale else None
    )
    for position, value in enumerate(node.inputs):
        if value and value.is_constant and value.dtype is DType.FLOAT32:
            dtype, quantization = _constant_format(node, value, shared)
            stored = Buffer(quantization.quantize(value.array, dtype).tobytes())
            graph.set_input(
                node,
                position,
                Value(graph.fresh_name("q"), dtype, value.shape, quantization, stored),
            )
    fixed = {
        "LOGISTIC": (1 / 256, -128),
        "SOFTMAX": (1 / 256, -128),
        "TANH": (1 / 128, 0),
        "L2_NORMALIZATION": (1 / 128, 0),
    }
    for value in node.outputs:
        if value.dtype is DType.FLOAT32:
            own = (
                Quantization.of(*fixed[node.kind]) if node.kind in fixed else _covering(seen[value])
            )
            value.dtype, value.quantization = DType.INT8, shared or own
    node.version = node.op.version(node)


def _constant_format(node, value, shared):
    if node.kind not in _LINEAR or value is node.x:
        return DType.INT8, shared or _covering(value.array)
    if value is node.filter:
        return DType.INT8, Quantization.of(max(np.abs(value.array).max(), 1e-3) / 127)
    return DType.INT32, Quantization.of(node.x.quantization.scale * node.filter.quantization.scale)
