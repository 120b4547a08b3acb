"""XNNPACK ignores the rank of a single 8-bit number, if more arithmetic follows."""

import numpy as np
import pytest

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Activation, DType, Quantization
from tests.support import GraphBuilder, assert_same_results, kinds, optimized, run

SCALE = {"quantization": Quantization.of(0.1, -3)}
X = np.array([[-90, -5, 0], [4, 17, 80]], np.int8)


def raising(operator, follower):
    g = GraphBuilder()
    x, number = g.input([2, 3], DType.INT8, **SCALE), np.full([1, 1, 1, 1], 9, np.int8)
    activation = Activation.RELU if follower == "activation" else Activation.NONE
    y = getattr(g, operator)(x, g.constant(number, **SCALE), activation=activation, **SCALE)
    if follower == "Relu":
        y = g.Relu(y, **SCALE)
    elif follower == "Sub":
        y = g.Sub(g.constant(np.int8(40), **SCALE), y, **SCALE)
    return g.model(g.Tanh(g.Reshape(y, [1, 1, 2, 3]), quantization=Quantization.of(1 / 128)))


@pytest.mark.parametrize("follower", ["activation", "Relu", "Sub"])
@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul"])
def test_the_result_keeps_its_rank_when_the_reshape_behind_it_goes(operator, follower):
    example = raising(operator, follower)
    model, _ = optimized(example)
    assert kinds(model)[-2] != "RESHAPE" and len(model.main) <= len(example.main)
    expected, actual = (run(each, X, delegate=True)[0] for each in (example, model))
    assert actual.shape == expected.shape == (1, 1, 2, 3)
    assert_same_results(example, model)
    assert to_bytes(optimized(model)[0]) == to_bytes(model)


def test_the_guard_settles_above_the_rank_that_new_operators_may_broadcast_at():
    g = GraphBuilder()
    x, number = g.input([2, 1, 1, 3], DType.INT8, **SCALE), np.full([1] * 5, 9, np.int8)
    y = g.Mul(x, g.constant(number, **SCALE), activation=Activation.RELU, **SCALE)
    example = g.model(g.Reshape(y, [1, 2, 1, 1, 3]))
    model, _ = optimized(example)
    assert kinds(model) == ["RESHAPE", "MUL"]
    assert_same_results(example, model)
