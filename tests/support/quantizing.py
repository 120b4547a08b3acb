"""A small stand-in for the converter's post-training quantization."""

import numpy as np

from circle_rewrite.evaluation.entries import entries
from circle_rewrite.ir import DType, Quantization, Value
from circle_rewrite.passes.shared.patterns import AnyLayer
from circle_rewrite.runtime import RunError
from circle_rewrite.verification.inputs import SIGNED_STYLES, draw
from tests.support.graphs import copy
from tests.support.interpreter import run

_FIXED_RESULTS = {
    "LOGISTIC": Quantization.of(1 / 256, -128),
    "SOFTMAX": Quantization.of(1 / 256, -128),
    "TANH": Quantization.of(1 / 128),
    "L2_NORMALIZATION": Quantization.of(1 / 128),
}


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
    except RunError:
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
    shared = next((v.quantization for v in node.data if v.quantization and shares_scale), None)
    for position, value in enumerate(node.inputs):
        if value and value.is_constant and value.dtype is DType.FLOAT32:
            dtype, quantization = _constant_format(node, value, shared)
            stored = quantization.quantize(value.array, dtype)
            constant = Value.constant(stored, quantization, graph.fresh_name("q"))
            graph.set_input(node, position, constant)
    for value in node.outputs:
        if value.dtype is DType.FLOAT32:
            value.quantization = shared or _FIXED_RESULTS.get(node.kind) or _covering(seen[value])
            value.dtype = DType.INT8
    node.version = node.op.version(node)


def _constant_format(node, value, shared):
    if not AnyLayer.matches(node) or value is node.x:
        return DType.INT8, shared or _covering(value.array)
    if value is node.filter:
        return DType.INT8, Quantization.of(max(np.abs(value.array).max(), 1e-3) / 127)
    return DType.INT32, Quantization.of(node.x.quantization.scale * node.filter.quantization.scale)
