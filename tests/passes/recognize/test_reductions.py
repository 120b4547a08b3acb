import numpy as np
import pytest

from circle_rewrite import load
from tests.support import (
    assert_same_results,
    check_refused,
    check_rule,
    each_example,
    each_refusal,
    half,
    kinds,
    model_of,
    optimized,
    run,
    signed,
)

L2, ANY_L2 = "decomposed_l2_normalization", "l2_normalization_with_other_epsilon"
SHAPE = [6, 6, 6]


def total(g, x, axis=-1):
    return g.Sum(x, [axis], keep_dims=True)


def shifted(g, x, axis=-1):
    return g.Sub(x, g.ReduceMax(x, [axis], keep_dims=True))


def softmax(g, x, axis=-1):
    return g.Div(e := g.Exp(x), total(g, e, axis))


def log_softmax(g, x):
    return g.Sub(x, g.Log(total(g, g.Exp(x))))


def keras_l2(g, x, epsilon=1e-12, axis=-1):
    return g.Mul(x, g.Rsqrt(g.Maximum(total(g, g.Square(x), axis), epsilon)))


def torch_l2(g, x, epsilon=1e-12):
    length = g.Reshape(g.Sqrt(g.Sum(g.Mul(x, x), [2])), [6, 6, 1])
    return g.Div(x, g.Maximum(length, epsilon))


@each_example(
    ("sum_over_count", lambda g, x: g.Div(g.Sum(x, [1, -1]), 36), "MEAN"),
    ("sum_over_count", lambda g, x: g.Mul(total(g, x), 1 / 6), "MEAN"),
    ("sum_over_count", lambda g, x: g.Div(g.Reshape(g.Sum(x, [1]), [-1, 3]), 6), "MEAN RESHAPE"),
    ("decomposed_softmax", softmax, "SOFTMAX"),
    ("needless_maximum", lambda g, x: g.Softmax(shifted(g, x)), "SOFTMAX"),
    ("needless_maximum", lambda g, x: softmax(g, shifted(g, x)), "SOFTMAX"),
    ("needless_maximum", lambda g, x: softmax(g, g.Sub(x, g.ReduceMax(x, [0, 1, 2]))), "SOFTMAX"),
    (
        "decomposed_softmax",
        lambda g, x: g.Mul(e := g.Exp(shifted(g, x)), g.Div(1, g.ExpandDims(g.Sum(e, 2), 2))),
        "SOFTMAX",
    ),
    ("decomposed_log_softmax", log_softmax, "LOG_SOFTMAX"),
    ("decomposed_log_softmax", lambda g, x: log_softmax(g, shifted(g, x)), "LOG_SOFTMAX"),
    (L2, keras_l2, "L2_NORMALIZATION"),
    (L2, lambda g, x: torch_l2(g, x, 1e-6), "L2_NORMALIZATION"),
    (ANY_L2, torch_l2, "L2_NORMALIZATION"),
    (
        ANY_L2,
        lambda g, x: g.Div(x, g.Sqrt(g.Add(total(g, g.Square(x)), 1e-10))),
        "L2_NORMALIZATION",
    ),
    ("spell_out_softmax", lambda g, x: g.Softmax(x), "REDUCE_MAX SUB EXP SUM DIV"),
    ("spell_out_softmax", lambda g, x: g.Softmax(x, beta=0.3), "REDUCE_MAX SUB MUL EXP SUM DIV"),
)
def test_fires(rule, compute, leaves, vary):
    check_rule(rule, model_of(compute, SHAPE), leaves.split(), vary=vary)


@each_refusal(
    ("sum_over_count", lambda g, x: g.Div(g.Sum(x, [1]), 5), "does not divide by 6"),
    ("sum_over_count", lambda g, x: g.Div(g.Sum(x, [1, 1]), 36), "does not divide by 6"),
    ("sum_over_count", lambda g, x: g.Mul(g.Sum(x, [1]), half(g, 1 / 6)), "does not divide by 6"),
    ("sum_over_count", lambda g, x: g.Floor(g.Div(g.Sum(x, [1]), 6)), "whole step"),
    ("decomposed_softmax", lambda g, x: softmax(g, x, 1), "last axis"),
    ("decomposed_softmax", lambda g, x: g.Div(e := g.Exp(x), g.Sum(e, [2])), "line up"),
    ("needless_maximum", lambda g, x: g.Softmax(shifted(g, x, 1)), "last axis"),
    ("needless_maximum", lambda g, x: g.Softmax(g.Sub(x, g.ReduceMax(x, [2]))), "last axis"),
    (L2, lambda g, x: keras_l2(g, x, axis=1), "last axis"),
    (L2, lambda g, x: keras_l2(g, x, 1e-6), "epsilon"),
    (L2, torch_l2, "epsilon"),
    (L2, lambda g, x: g.Mul(x, g.Rsqrt(g.Add(total(g, g.Square(x)), 1e-12))), "epsilon"),
    (L2, lambda g, x: g.Mul(x, g.Rsqrt(total(g, g.Square(x)))), "epsilon"),
    (ANY_L2, lambda g, x: keras_l2(g, x, 0.01), "too large"),
)
def test_holds_back(rule, compute, because):
    check_refused(rule, model_of(compute, SHAPE), because)


def test_a_count_that_is_chosen_at_run_time_is_left():
    model = model_of(lambda g, x: g.Div(g.Sum(x, [0]), 1), [None, 4])
    check_refused("sum_over_count", model, "not known")


@pytest.mark.parametrize(
    ("rule", "compute"), [(L2, keras_l2), ("decomposed_log_softmax", log_softmax)]
)
def test_large_tensors_stay_with_xnnpack(rule, compute):
    check_refused(rule, model_of(compute, [256, 256]), "slower")


def test_l2_normalization_agrees_on_vectors_around_its_epsilon():
    model = model_of(keras_l2, [10, 4])
    x = signed(10, 4) * np.float32([[0], *([10.0**-power] for power in range(2, 11))])
    np.testing.assert_allclose(run(optimized(model)[0], x), run(model, x), rtol=1e-5)


def test_mtcnn_gets_its_softmax(corpus):
    model = load(corpus("mtcnn_onet"))
    fused, _ = optimized(model, passes=["fuse_softmax"])
    assert "SOFTMAX" in kinds(fused) and not {"EXP", "REDUCE_MAX"} & set(kinds(fused))
    assert_same_results(model, fused)
