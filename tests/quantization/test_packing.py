"""`--quantize weights` and `float16` without samples."""

import numpy as np
import pytest

from circle_rewrite import DType
from tests.quantization.conftest import snr
from tests.support.checks import optimized
from tests.support.graphs import model_of, signed
from tests.support.interpreter import run

UNITS = np.geomspace(0.01, 1000, 32, dtype=np.float32)


def packed(model):
    return [node.x.dtype for node in model.main if node.kind == "DEQUANTIZE"]


def test_features_of_unlike_ranges_get_a_scale_each():
    original = model_of(lambda g, x: g.FullyConnected(g.Div(x, UNITS), signed(32, 32)), [1, 32])
    model, result = optimized(original, quantize="weights")
    assert packed(model) == [DType.INT8] and not result.failures
    assert snr(original, model, shaped=lambda x: x * UNITS) > 35


def test_a_spectrum_before_a_logarithm_keeps_its_weights():
    def compute(g, x):
        power = g.Square(g.FullyConnected(x, signed(32, 32)))
        return g.FullyConnected(g.Log(g.Add(power, 1e-6)), signed(32, 32, seed=1))

    original = model_of(compute, [1, 32])
    model, result = optimized(original, quantize="weights")
    assert packed(model) == [DType.INT8] and "keeps float weights" in " ".join(result.notes)
    assert snr(original, model) > 35


@pytest.mark.parametrize("mode", ["weights", "float16"])
def test_a_result_that_random_inputs_show_to_be_ruined_is_refused(mode):
    def compute(g, x):
        x, large = g.Tanh(x), 1e4 * signed(32, 32)
        first = g.Relu(g.FullyConnected(x, large + signed(32, 32, seed=1)))
        return g.Sub(first, g.Relu(g.FullyConnected(x, large)))

    original = model_of(compute, [1, 32])
    (failure,) = optimized(original, quantize=mode)[1].failures
    assert "on random inputs" in failure and "--keep-float" in failure
    model, result = optimized(original, quantize=mode, keep_float=["FULLY_CONNECTED"])
    assert not result.failures and np.isfinite(run(model, signed(1, 32))[0]).all()


def test_inputs_that_the_original_cannot_take_prove_nothing():
    original = model_of(
        lambda g, x: g.FullyConnected(g.Log(g.Sub(x, 500)), signed(32, 32)), [1, 32]
    )
    _, result = optimized(original, quantize="weights")
    assert not result.failures and "was not checked" in " ".join(result.notes)
