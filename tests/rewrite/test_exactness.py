"""A rewrite that changes last bits is held back wherever they would become a visible error."""

import numpy as np
import pytest

from circle_rewrite.ir import DType, Padding
from tests.support import check_refused, kinds, model_of, optimized, run, signed
from tests.targets.micro import on_micro

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 16, 16, 3)).astype(np.float32)


def pooled(g, x):
    return g.AveragePool2D(x, filter_height=2, filter_width=2, padding=Padding.VALID)


def far_behind(g, x):
    for _ in range(40):
        x = g.MaxPool2D(x, filter_height=2, filter_width=1)
    return x


AMPLIFIED = {
    "pool": lambda g, x: g.Cast(g.Mul(pooled(g, g.Div(x, 255.0)), 255.0), dtype=DType.UINT8),
    "resize": lambda g, x: g.Floor(g.Mul(g.ResizeBilinear(g.Div(x, 255.0), [32, 32]), 255.0)),
    "far behind": lambda g, x: g.Floor(g.Mul(far_behind(g, g.Div(x, 255.0)), 255.0)),
    "means": lambda g, x: g.Cast(g.Mean(g.Mean(x, [3]), [2]), dtype=DType.INT32),
    "ties": lambda g, x: g.ArgMax(g.Div(x, np.float32([3, 7, 21])), 3),
    "phase": lambda g, x: g.Sin(g.Div(g.Mul(x, 2764.6), 16.3)),
    "logarithm": lambda g, x: g.Log(
        g.Add(g.Sub(1.0, g.Div(1.0, g.Add(g.Exp(g.Neg(x)), 1.0))), 1e-7)
    ),
}


@pytest.mark.parametrize("name", AMPLIFIED)
def test_every_bit_stays_in_front_of_an_amplifier(name):
    model = model_of(AMPLIFIED[name], list(PIXELS.shape))
    np.testing.assert_array_equal(run(optimized(model)[0], PIXELS), run(model, PIXELS))


def normalized_layer(g, x):
    return g.Add(
        g.Mul(g.FullyConnected(x, signed(10, 8), signed(10)), signed(10, seed=1)),
        signed(10, seed=2),
    )


def test_a_batch_norm_folds_ahead_of_a_classifier():
    model = model_of(lambda g, x: g.ArgMax(normalized_layer(g, x), 1), [1, 8])
    assert kinds(optimized(model)[0]) == ["FULLY_CONNECTED", "ARG_MAX"]


def test_exact_keeps_only_what_keeps_every_bit():
    model = model_of(lambda g, x: g.Relu(normalized_layer(g, x)), [4, 8])
    exact, _ = optimized(model, exact=True)
    assert kinds(exact) == ["FULLY_CONNECTED", "MUL", "ADD"]
    assert run(exact, signed(4, 8))[0].tobytes() == run(model, signed(4, 8))[0].tobytes()


def test_whole_powers_stay_whole():
    model = model_of(lambda g, n: g.Cast(g.Pow(2.0, n), dtype=DType.INT32), [31])
    lowered, result = optimized(model, target="tflm")
    assert "power_by_table" in {rewrite.rule for rewrite in result.rewrites}
    ((powers,),) = on_micro([(lowered, [np.arange(31, dtype=np.float32)])])
    assert powers.tolist() == [2**n for n in range(31)]
    check_refused("power_by_table", model_of(lambda g, n: g.Pow(2.0, n), [4]), target="tflm")
