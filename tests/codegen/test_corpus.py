"""Real models as C, against the original file on TFLite Micro: pytest -m corpus --models=FOLDER

The large ones take a quarter of an hour under the sanitizers, and only run with LARGE_MODELS=1.
"""

import os

import pytest

import circle_rewrite as cr
from circle_rewrite.codegen.host import compiler
from circle_rewrite.codegen.lowering.context import STORED_TYPES
from circle_rewrite.codegen.program import Port
from circle_rewrite.ops import mac_count
from circle_rewrite.runtime import Micro
from tests.codegen.oracle import SANITIZERS, Trial, faults, needs_micro, random_calls

_MANY_MACS = 2e8
_MOST_MACS, _MOST_BYTES, _MOST_OPERATORS = 1e7, 400_000, 130


def with_logits(model):
    """A SOFTMAX would hide small differences, so its operand becomes an output as well."""
    graph = model.main
    last = [node.x for node in graph if node.kind == "SOFTMAX"][-1:]
    graph.set_interface(graph.inputs, [*graph.outputs, *(v for v in last if not v.is_output)])
    return model


@needs_micro
def test_the_c_gives_the_originals_results(model_path, here):
    model = cr.load(model_path)
    if any(node.op.is_custom for node in model.nodes()) or model.sealed:
        pytest.skip("only the firmware has its custom operators")
    macs, operators = sum(map(mac_count, model.nodes())), model.operator_counts().total()
    is_large = macs > _MOST_MACS or operators > _MOST_OPERATORS or model.source.size > _MOST_BYTES
    if is_large and not os.environ.get("LARGE_MODELS"):
        pytest.skip("it is large: set LARGE_MODELS=1")
    cr.save(with_logits(model), "model.tflite")
    if not all(value.dtype in STORED_TYPES for value in model.main.inputs):
        pytest.skip("TFLite Micro does not take its inputs")
    inputs = [Port(value.dtype, value.declared.sizes or ()) for value in model.main.inputs]
    calls = random_calls(inputs, 2 if macs > _MANY_MACS else 4)
    try:
        expected = Micro(600).outputs("model.tflite", calls)
    except cr.Error:
        pytest.skip("TFLite Micro does not run the original")
    result = cr.compile("model.tflite", "net.c")
    assert not result.failures
    trial = Trial(result.program, calls, expected)
    checks = SANITIZERS if "ziglang" not in compiler() else ()
    assert faults({"model": trial}, ["-O1", *checks]) == {}
