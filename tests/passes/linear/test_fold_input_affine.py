import numpy as np
import pytest

from circle_rewrite.ir import Activation, Padding
from tests.passes.linear.layers import OPERATORS, C, hybrid, layer, source
from tests.support import (
    GraphBuilder,
    check_example,
    check_refused,
    check_rule,
    half,
    kinds,
    optimized,
    run,
    signed,
)

SCALE, SHIFT = "scale_before_fully_connected", "shift_before_fully_connected"
CONV = "affine_before_convolution"
BOTH = ["fuse_mul_to_fullyconnected_weights", "fuse_add_to_fullyconnected_bias"]
GAMMA, BETA = np.float32([1.5, -0.3, 2.5, -7]), signed(C)
FC = "FULLY_CONNECTED"


def test_scale():
    g = GraphBuilder()
    check_rule(SCALE, g.model(layer(g, "fc", g.Mul(source(g), GAMMA))), [FC])


def test_shift():
    g = GraphBuilder()
    check_rule(SHIFT, g.model(layer(g, "fc", g.Add(source(g), BETA), bias=False)), [FC])


def test_a_layer_norm_read_by_three_layers_through_one_reshape():
    g = GraphBuilder()
    rows = g.Reshape(g.Add(g.Mul(source(g), GAMMA), BETA), [-1, C])
    example = g.model(*(layer(g, "fc", rows, seed=seed) for seed in range(3)))
    check_rule(SCALE, example, ["RESHAPE", FC, FC, FC], passes=BOTH)


def test_a_layer_that_flattens_its_input():
    g = GraphBuilder()
    y = g.Transpose(g.Sub(signed(C, 1, 1), source(g)), [0, 2, 3, 1])
    y = layer(g, "fc", y, shape=(C, C**3), keep_num_dims=False)
    check_example(SHIFT, g.model(y), ["TRANSPOSE", FC])


def test_a_scale_crosses_a_product():
    g = GraphBuilder()
    x = source(g)
    y = layer(g, "fc", g.Mul(g.Mul(x, GAMMA), g.Mean(x, [3], keep_dims=True)))
    check_example(SCALE, g.model(y), ["MEAN", "MUL", FC])


@pytest.mark.parametrize("kind", [kind for kind in OPERATORS if kind != "fc"])
def test_a_scale_in_front_of_every_convolution(kind):
    g = GraphBuilder()
    check_example(CONV, g.model(layer(g, kind, g.Mul(source(g), GAMMA))), [OPERATORS[kind]])


@pytest.mark.parametrize("kind", ["conv", "grouped", "multiplier"])
def test_input_normalization_in_front_of_a_valid_convolution(kind):
    g = GraphBuilder()
    y = layer(g, kind, g.Div(g.Sub(source(g), BETA), GAMMA), padding=Padding.VALID)
    (check_rule if kind == "conv" else check_example)(CONV, g.model(y), [OPERATORS[kind]])


@pytest.mark.parametrize("kind", ["conv", "tconv"])
def test_a_shift_does_not_reach_the_padding(kind):
    g = GraphBuilder()
    check_refused(CONV, g.model(layer(g, kind, g.Add(source(g), BETA))), "pads with zeros")


@pytest.mark.parametrize("kind", ["pointwise", "tconv"])
def test_a_window_of_one_element_sees_no_padding(kind):
    g = GraphBuilder()
    y = layer(g, kind, g.Add(source(g), BETA), shape=(C, 1, 1, C))
    check_example(CONV, g.model(y), [OPERATORS[kind]])


def test_same_padding_that_adds_nothing_lets_a_shift_in():
    def patches(size):
        g = GraphBuilder()
        x = g.Add(source(g, [2, size, C, C]), BETA)
        return g.model(layer(g, "conv", x, shape=(C, 2, 2, C), stride_h=2, stride_w=2))

    check_example(CONV, patches(6), ["CONV_2D"])
    check_refused(CONV, patches(5), "pads with zeros")
    check_refused(CONV, patches(None), "pads with zeros")


def test_a_shift_of_the_size_of_the_data_goes_into_a_wide_layer():
    g = GraphBuilder()
    y = layer(g, "fc", g.Add(source(g, [2, 1024]), 3.0), shape=(8, 1024))
    check_example(SHIFT, g.model(y), [FC])


def test_nothing_changes_unless_every_reader_can_take_it():
    g = GraphBuilder()
    y = g.Add(source(g), BETA)
    check_refused(CONV, g.model(layer(g, "fc", y), layer(g, "conv", y)), "pads with zeros")


@pytest.mark.parametrize(("shift", "scale"), [(-1e4, 1e-4), (-1.0, 1e4)])
def test_a_shift_that_would_cancel_stays(shift, scale):
    g = GraphBuilder()
    y = g.FullyConnected(g.Add(source(g), shift), signed(C, C) * scale)
    check_refused(SHIFT, g.model(y), "cancel")


def test_a_filter_of_round_numbers_takes_no_scale_in_front_of_a_floor():
    g = GraphBuilder()
    y = g.Floor(g.FullyConnected(g.Mul(source(g), 0.1), np.ones((1, C))))
    check_refused(SCALE, g.model(y), "whole step")


def test_a_hybrid_layer_keeps_its_input():
    g = GraphBuilder()
    y = layer(g, "fc", g.Add(source(g), BETA), store=hybrid(per_channel=True))
    check_refused(SHIFT, g.model(y), "quantizes its input")


def test_float16_weights_take_the_shift_only():
    g = GraphBuilder()
    y = layer(g, "fc", g.Add(g.Mul(source(g), GAMMA), BETA), store=lambda g, w, _: half(g, w))
    check_example(SHIFT, g.model(y), ["MUL", "DEQUANTIZE", FC], passes=BOTH)


def test_scaled_weights_are_no_scaled_input():
    g = GraphBuilder()
    y = g.FullyConnected(source(g), g.Mul(g.input([C, C]), GAMMA))
    check_refused(SCALE, g.model(y), "also used by")


def preactivation(gamma):
    g = GraphBuilder()
    y = g.Add(g.Mul(source(g), gamma), BETA, activation=Activation.RELU)
    pooled = g.Mean(y, [1, 2], keep_dims=True)
    return g.model(layer(g, "conv", y), layer(g, "pointwise", pooled))


def test_preactivation_batchnorm():
    example = preactivation(np.float32([2, 0, 0.5, 3]))
    check_rule("preactivation_batchnorm", example, ["ADD", "MEAN", "CONV_2D", "CONV_2D"])
    check_refused("preactivation_batchnorm", preactivation(GAMMA), "negative scale")


def test_positive_gammas_let_the_scale_cross():
    passes = ["make_batchnorm_gamma_positive", "fuse_preactivation_batchnorm"]
    model, result = optimized(preactivation(GAMMA), passes=passes)
    assert [r.rule for r in result.rewrites] == ["positive_gamma", "preactivation_batchnorm"]
    assert any("changes numerics" in note for note in result.notes)
    x = signed(2, C, C, C)
    expected = run(preactivation(np.maximum(GAMMA, 0)), x)
    for actual, wanted in zip(run(model, x), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4)
    check_refused("positive_gamma", preactivation(np.abs(GAMMA)), "no scale is negative")


def test_batchnorm_as_a_depthwise_convolution():
    def example(shape):
        g = GraphBuilder()
        return g.model(g.Add(g.Mul(source(g, shape), GAMMA), BETA, activation=Activation.RELU))

    check_rule("batchnorm_as_depthwise", example([2, C, C, C]), ["DEPTHWISE_CONV_2D"])
    check_refused("batchnorm_as_depthwise", example([C, C]), "rank 4")


def test_the_scale_alone_goes_into_a_layer_that_pads():
    g = GraphBuilder()
    y = g.Pad(g.Add(g.Mul(source(g), GAMMA), BETA), [[0, 0], [1, 1], [1, 1], [0, 0]])
    example = g.model(layer(g, "conv", y, padding=Padding.VALID))
    check_rule("scale_across_shift", example, ["ADD", "PAD", "CONV_2D"])
    check_refused("scale_across_shift", preactivation(np.float32([2, 1e-9, 1, 3])), "too small")


@pytest.mark.parametrize("is_signed", [True, False])
def test_nothing_rounds_anew_before_a_divisor_that_passes_through_zero(is_signed):
    g = GraphBuilder()
    x = g.input([64, 8])
    hidden = g.FullyConnected(g.Mul(x, signed(8, seed=1)), signed(8, 8, seed=2), signed(8))
    sums = g.FullyConnected(g.Tanh(hidden), signed(8, 8, seed=3), signed(8, seed=4))
    original = g.model(g.Div(x, g.Add(sums if is_signed else g.Exp(sums), 0.25)))
    model, result = optimized(original)
    assert ("MUL" in kinds(model)) == is_signed
    assert any("through zero" in miss.reason for miss in result.refusals) == is_signed
