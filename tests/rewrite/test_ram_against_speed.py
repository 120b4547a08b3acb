"""A default rewrite that is slower happens only where it saves far more RAM than it costs time."""

import pytest

from tests.support import GraphBuilder, assert_same_results, kinds, optimized, signed


def prelu_behind_a_layer(inputs, results):
    g = GraphBuilder()
    x = g.Conv2D(g.input([1, 24, 24, inputs]), signed(32, 3, 3, inputs), signed(32))
    x = g.Add(g.Relu(x), g.Mul(g.Relu(g.Neg(x)), signed(32)))
    return g.model(g.Conv2D(x, signed(results, 5, 5, 32), signed(results), stride_h=2, stride_w=2))


def test_it_happens_at_the_peak_of_a_model_that_it_hardly_slows():
    original = prelu_behind_a_layer(3, 64)
    model, _ = optimized(original, target="tflm")
    assert "PRELU" in kinds(model)
    assert_same_results(original, model)


@pytest.mark.parametrize(("inputs", "results"), [(128, 64), (1, 1)], ids=["off the peak", "dear"])
def test_it_is_refused_elsewhere(inputs, results):
    model, result = optimized(prelu_behind_a_layer(inputs, results), target="tflm")
    assert "PRELU" not in kinds(model)
    assert any("it would be slower" in miss.reason for miss in result.refusals)
