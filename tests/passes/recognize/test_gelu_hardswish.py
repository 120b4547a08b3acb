import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_rewrite.ir import Activation, DType
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_example,
    check_refused,
    check_rule,
    custom,
    each_refusal,
    half,
    kinds,
    model_of,
    optimized,
)

GELU, HARD_SWISH = "decomposed_gelu", "decomposed_hard_swish"
SHAPE = [2, 16]
CLAMPING = ["fuse_hardswish", "transform_min_max_to_relu6", "transform_min_relu_to_relu6"]
A, B, ROOT_2 = math.sqrt(2 / math.pi), 0.044715, math.sqrt(2)


def tanh_gate(g, x, b=B):
    return g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3), b)), A))


def relu6_gate(g, x, shift=3):
    return g.Add(x, shift, activation=Activation.RELU6)


def keras_gelu(g, x, b=B):
    return g.Mul(g.Mul(x, 0.5), g.Add(tanh_gate(g, x, b), 1))


def float16_gelu(g, x):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, half(g, 3)), half(g, B))), half(g, A))
    return g.Mul(g.Mul(x, half(g, 0.5)), g.Add(g.Tanh(inner), half(g, 1)))


def cube(g, x):
    return g.Mul(g.Mul(x, x), x)


TANH_FORMS = {
    "keras": keras_gelu,
    "float16": float16_gelu,
    "jax": lambda g, x: g.Mul(
        x, g.Mul(g.Add(g.Tanh(g.Mul(g.Add(x, g.Mul(cube(g, x), B)), A)), 1), 0.5)
    ),
    "factored": lambda g, x: g.Div(
        g.Mul(x, g.Add(g.Tanh(g.Mul(g.Mul(x, A), g.Add(g.Mul(g.Square(x), B), 1))), 1)), 2
    ),
    "distributed": lambda g, x: g.Add(h := g.Mul(x, 0.5), g.Mul(h, tanh_gate(g, x))),
    "logistic": lambda g, x: g.Mul(
        x, g.Logistic(g.Add(g.Mul(x, 2 * A), g.Mul(cube(g, x), 2 * A * B)))
    ),
    "of a sum": lambda g, x: keras_gelu(g, g.Add(x, 0.25)),
}
ERF_FORMS = {
    "keras": lambda g, x: g.Mul(g.Mul(x, 0.5), g.Add(custom(g, "FlexErf", g.Div(x, ROOT_2)), 1)),
    "torch": lambda g, x: g.Mul(g.Mul(x, g.Add(custom(g, "Erf", g.Mul(x, 1 / ROOT_2)), 1)), 0.5),
    "distributed": lambda g, x: g.Mul(
        g.Add(g.Mul(custom(g, "Erf", g.Div(x, ROOT_2)), 0.5), 0.5), x
    ),
    "jax": lambda g, x: g.Mul(g.Mul(x, 0.5), custom(g, "FlexErfc", g.Mul(g.Neg(x), 1 / ROOT_2))),
    "mirrored": lambda g, x: g.Mul(g.Mul(x, 0.5), g.Sub(1, custom(g, "Erf", g.Div(x, -ROOT_2)))),
    "mirrored erfc": lambda g, x: g.Mul(
        g.Mul(x, 0.5), g.Sub(2, custom(g, "Erfc", g.Div(x, ROOT_2)))
    ),
}
HARD_FORMS = {
    "divided last": lambda g, x: g.Div(g.Mul(x, g.Relu6(g.Add(x, 3))), 6),
    "fused": lambda g, x: g.Mul(x, g.Mul(relu6_gate(g, x), 1 / 6)),
    "scaled first": lambda g, x: g.Mul(g.Mul(x, 1 / 6), relu6_gate(g, x)),
    "hard sigmoid": lambda g, x: g.Mul(x, g.Relu0To1(g.Add(g.Mul(x, 1 / 6), 0.5))),
    "symmetric": lambda g, x: g.Mul(x, g.Add(g.Mul(g.ReluN1To1(g.Div(x, 3)), 0.5), 0.5)),
}


def test_tanh_gelu_and_its_variants():
    check_rule(GELU, model_of(keras_gelu, SHAPE), ["GELU"])


def test_hard_swish_and_its_variants():
    check_rule(HARD_SWISH, model_of(HARD_FORMS["fused"], SHAPE), ["HARD_SWISH"])


@pytest.mark.parametrize("passes", [["fuse_gelu", "fuse_hardswish"], None])
@pytest.mark.parametrize(
    ("forms", "name", "kind"),
    [(TANH_FORMS, name, "GELU") for name in TANH_FORMS]
    + [(HARD_FORMS, name, "HARD_SWISH") for name in HARD_FORMS],
)
def test_spellings(forms, name, kind, passes):
    model = model_of(forms[name], SHAPE)
    fused, _ = optimized(model, passes=passes)
    assert kinds(fused) == ["ADD"] * (name == "of a sum") + [kind]
    assert_same_results(model, fused)


@pytest.mark.parametrize("shape", [SHAPE, [None, None, 16]])
@pytest.mark.parametrize("name", ERF_FORMS)
def test_erf_spellings(name, shape):
    model = model_of(ERF_FORMS[name], shape)
    check_rule(GELU, model, ["GELU"], twin=model_of(lambda g, x: g.Gelu(x), shape))
    assert kinds(optimized(model)[0]) == ["GELU"]


@given(st.data())
def test_any_order_and_grouping_of_the_factors(data):
    g = GraphBuilder()
    x = g.input([2, 16])

    def product(*factors):
        factors = list(data.draw(st.permutations(factors)))
        while len(factors) > 1:
            first = data.draw(st.integers(0, len(factors) - 2))
            factors[first : first + 2] = [g.Mul(*factors[first : first + 2])]
        return factors[0]

    gate = g.Tanh(product(A, g.Add(x, product(B, x, x, x))))
    (gelu,) = optimized(g.model(product(0.5, x, g.Add(1, gate))), passes=["fuse_gelu"])[0].main
    assert (gelu.kind, gelu.approximate) == ("GELU", True)


def test_another_factor_is_kept():
    model = model_of(lambda g, x: g.Mul(x, g.Add(tanh_gate(g, x), 1)), SHAPE)
    check_example(GELU, model, ["GELU", "MUL"])


def test_a_float16_sixth_is_not_taken_for_a_sixth():
    model = model_of(lambda g, x: g.Mul(g.Mul(x, relu6_gate(g, x)), half(g, 1 / 6)), SHAPE)
    _, correction = check_example(HARD_SWISH, model, ["HARD_SWISH", "MUL"]).main
    assert correction.y.array == np.float32(6 * float(np.float16(1 / 6)))


def test_a_float16_sixth_inside_the_gate_is_left():
    model = model_of(lambda g, x: g.Mul(x, g.Relu0To1(g.Add(g.Mul(x, half(g, 1 / 6)), 0.5))), SHAPE)
    check_refused(HARD_SWISH, model, "another function")


def test_hard_swish_by_minimum_and_maximum():
    model = model_of(
        lambda g, x: g.Mul(x, g.Div(g.Minimum(g.Maximum(g.Add(x, 3), 0), 6), 6)), SHAPE
    )
    check_example(HARD_SWISH, model, ["HARD_SWISH"], passes=CLAMPING)


@each_refusal(
    (GELU, partial(keras_gelu, b=0.045), "another function"),
    (GELU, lambda g, x: g.Mul(x, g.Logistic(g.Mul(x, 1.702))), "another function"),
    (GELU, lambda g, x: g.Mul(x, g.Add(tanh_gate(g, x), 2)), "go to 0"),
    (GELU, lambda g, x: g.Mul(g.Abs(x), g.Add(tanh_gate(g, x), 1)), ""),
    (GELU, lambda g, x: g.Mul(g.Square(x), g.Add(tanh_gate(g, x), 1)), ""),
    (HARD_SWISH, lambda g, x: g.Div(g.Mul(x, relu6_gate(g, x, 2)), 6), "another function"),
    (HARD_SWISH, lambda g, x: g.Mul(x, relu6_gate(g, x)), "no shorter"),
    (HARD_SWISH, lambda g, x: g.Div(g.Mul(x, g.Relu(g.Add(x, 3))), 6), ""),
    (HARD_SWISH, lambda g, x: g.Mul(g.Div(x, 6), relu6_gate(g, x, np.full((4, 1, 1), 3))), "shape"),
)
def test_lookalikes_are_left(rule, compute, because):
    check_refused(rule, model_of(compute, SHAPE), because)


def test_a_fused_tanh_is_no_gate_since_kernels_ignore_it():
    def compute(g, x):
        gate = g.Mul(g.Add(x, g.Mul(cube(g, x), B)), A, activation=Activation.TANH)
        return g.Mul(g.Mul(x, 0.5), g.Add(gate, 1))

    check_refused(GELU, model_of(compute, SHAPE))


def test_somebody_elses_gates_are_left():
    def erf(g, x):
        gate = custom(g, "Erf", g.Div(x, ROOT_2), options=b"\xff" * 9)
        return g.Mul(g.Mul(x, 0.5), g.Add(gate, 1))

    check_refused(GELU, model_of(erf, SHAPE), "cannot be read")
    namesake = model_of(lambda g, x: g.Mul(g.Div(x, 6), custom(g, "RELU6", g.Add(x, 3))), SHAPE)
    check_refused(HARD_SWISH, namesake)


def test_hard_swish_with_half_of_its_clamp_fused():
    def compute(g, x):
        return g.Mul(x, g.Minimum(g.Add(g.Div(x, 6), 0.5, activation=Activation.RELU), 1))

    check_example(HARD_SWISH, model_of(compute, SHAPE), ["HARD_SWISH"], passes=CLAMPING)


def test_integer_arithmetic_is_left():
    model = model_of(lambda g, x: g.Div(g.Mul(x, relu6_gate(g, x)), 6), (SHAPE, DType.INT32))
    check_refused(HARD_SWISH, model)


def test_an_erf_outside_gelu_stays():
    assert kinds(optimized(model_of(lambda g, x: custom(g, "FlexErf", x), SHAPE))[0]) == ["FlexErf"]


def test_gelu_around_a_real_div_with_a_dynamic_batch():
    def compute(g, x):
        gate = custom(g, "FlexErf", custom(g, "FlexRealDiv", x, g.constant(ROOT_2)))
        return g.Mul(g.Mul(x, 0.5), g.Add(gate, 1))

    assert kinds(optimized(model_of(compute, [None, 16]))[0]) == ["GELU"]
