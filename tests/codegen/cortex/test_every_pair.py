"""Operators of two operands, for all pairs of bytes and against the interpreter itself."""

import numpy as np
import pytest

from circle_rewrite.codegen.kernels.cores import CORES, FASTEST
from circle_rewrite.codegen.qemu import BOARDS, run_on_qemu
from circle_rewrite.ir import Quantization
from tests.codegen.cortex.check import needs_qemu
from tests.codegen.networks import I8, Network
from tests.codegen.oracle import difference, needs_micro, trial


@needs_micro
@needs_qemu
@pytest.mark.parametrize("kernels", BOARDS)
def test_scales_in_simple_ratios_round_as_the_interpreter_does(kernels):
    """Their many ties fit no plane, and show the last bit of each multiplier."""
    g, results, inputs = Network(0, I8), [], []
    every = np.arange(-128, 128, dtype=np.int8)
    for first, second, result in [(0.04, 0.06, 0.04), (0.09, 0.06, 0.06), (0.02, 0.06, 0.08)]:
        x = g.input([256, 1], I8, Quantization.of(first, 3))
        y = g.input([1, 256], I8, Quantization.of(second, -20))
        inputs += [every[:, None], every[None]]
        for operator in (g.Add, g.Sub, g.Mul):
            results.append(operator(x, y, quantization=Quantization.of(result, 7)))
    tried = trial(g.model(*results), "net", [inputs], core=CORES[kernels](FASTEST))
    assert not any(layer.is_portable for layer in tried.program.layers)
    ((found,),) = run_on_qemu([(tried.program, [tried.calls])], BOARDS[kernels], ["-O0"])
    assert difference(tried.expected, found) is None
