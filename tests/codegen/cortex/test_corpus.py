"""Real models on QEMU, against the original on TFLite Micro: pytest -m corpus --models=MICRO"""

import pytest

import circle_rewrite as cr
from circle_rewrite.codegen.qemu import BOARDS, measure
from circle_rewrite.ir import DType
from circle_rewrite.ops import mac_count
from circle_rewrite.runtime import Micro
from circle_rewrite.targets import load_target
from tests.codegen.cortex.check import needs_qemu
from tests.codegen.oracle import difference, needs_micro, random_calls
from tests.codegen.test_corpus import with_logits

_MOST_MACS = 6e6


@needs_micro
@needs_qemu
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_the_results_are_the_originals_and_the_estimates_hold(model_path, target, here):
    model = cr.load(model_path)
    layers = [node for node in model.nodes() if mac_count(node)]
    if not layers or any(node.output.dtype is not DType.INT8 for node in layers):
        pytest.skip("it is no int8 network")
    if sum(map(mac_count, layers)) > _MOST_MACS or any(n.op.is_custom for n in model.nodes()):
        pytest.skip("it takes too long, or has custom operators")
    cr.save(with_logits(model), "model.tflite")
    program = cr.compile("model.tflite", "net.c", target=target).program
    calls = random_calls(program.inputs, 1)
    try:
        expected = Micro(600).outputs("model.tflite", calls)
    except cr.Error:
        pytest.skip("TFLite Micro does not run the original")
    found = measure(program, BOARDS[load_target(target).generated_kernels], calls[0])
    assert difference(expected, [found.outputs]) is None
    assert program.instructions == pytest.approx(found.instructions, rel=0.1)
    assert program.flash == pytest.approx(found.flash, rel=0.05)
    assert found.stack < 2048
