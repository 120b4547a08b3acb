"""Graphs with known answers, under the default passes."""

import math

import pytest

from circle_rewrite.ir import Activation
from tests.support import (
    assert_same_results,
    check_default,
    custom,
    kinds,
    model_of,
    optimized,
    signed,
)

IMAGE = [1, 4, 5, 3]
SPELLED_PRELU = ["RELU", "NEG", "RELU", "MUL", "ADD"]


def keras_prelu(g, x, other=None):
    positive = g.Relu(x)
    return g.Add(positive, g.Mul(g.Relu(g.Neg(other or x)), signed(1, 1, 3))), positive


def prelu_keras(g):
    return keras_prelu(g, g.input(IMAGE))[:1]


def prelu_two_different_inputs(g):
    return keras_prelu(g, g.input(IMAGE), g.input(IMAGE))[:1]


def prelu_branch_is_an_output(g):
    return keras_prelu(g, g.input(IMAGE))


def prelu_alpha_widens(g):
    return keras_prelu(g, g.input([1, 4, 5, 1]))[:1]


def prelu_abs_form(g):
    x = g.input(IMAGE)
    return g.Add(g.Relu(x), g.Mul(g.Mul(g.Sub(x, g.Abs(x)), signed(3)), 0.5))


def hard_swish_decomposed(g):
    x = g.input(IMAGE)
    return g.Div(g.Mul(x, g.Add(x, 3, activation=Activation.RELU6)), 6)


def real_div(g, x, y):
    return custom(g, "FlexRealDiv", x, y)


def gelu_from_flex_erf(g, x):
    return g.Mul(g.Mul(x, g.Add(custom(g, "FlexErf", g.Div(x, math.sqrt(2))), 1)), 0.5)


@pytest.mark.parametrize(
    ("case", "leaves"),
    [
        (prelu_keras, ["PRELU"]),
        (prelu_abs_form, ["PRELU"]),
        (prelu_two_different_inputs, SPELLED_PRELU),
        (prelu_branch_is_an_output, SPELLED_PRELU),
        (prelu_alpha_widens, SPELLED_PRELU),
        (hard_swish_decomposed, ["HARD_SWISH"]),
    ],
)
def test_same_results_as_before(case, leaves):
    assert sorted(check_default(model_of(case))) == sorted(leaves)


@pytest.mark.parametrize(
    ("flex", "builtin", "shapes"),
    [
        pytest.param(real_div, "Div", [[2, 3], [2, 3]], id="realdiv_same_shape"),
        pytest.param(real_div, "Div", [[2, 4, 3], [3]], id="realdiv_broadcast"),
        pytest.param(gelu_from_flex_erf, "Gelu", [[2, 8]], id="gelu_from_flex_erf"),
    ],
)
def test_same_results_as_the_builtin(flex, builtin, shapes):
    rewritten, _ = optimized(model_of(flex, *shapes))
    twin = model_of(lambda g, *inputs: getattr(g, builtin)(*inputs), *shapes)
    assert kinds(rewritten) == [builtin.upper()]
    assert_same_results(twin, rewritten)
