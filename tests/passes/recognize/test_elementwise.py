import numpy as np
import pytest

from circle_rewrite.ir import Activation, DType, Quantization
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_default,
    check_refused,
    check_rule,
    each_example,
    each_refusal,
    every_integer,
    half,
    kinds,
    model_of,
    optimized,
    quantized,
    run,
    signed,
)

SLOPES = np.linspace(-0.5, 0.9, 8)
SHAPE = [3, 8]


def positive(g, x):
    return g.Exp(g.Tanh(x))


@each_example(
    ("two_bounds", lambda g, x: g.Maximum(g.Minimum(x, 6), 0), "RELU6"),
    ("two_bounds", lambda g, x: g.Minimum(6, g.Maximum(0, x)), "RELU6"),
    ("two_bounds", lambda g, x: g.Relu(g.Minimum(x, half(g, 6))), "RELU6"),
    ("two_bounds", lambda g, x: g.Minimum(g.Relu(x), 6), "RELU6"),
    ("two_bounds", lambda g, x: g.Minimum(g.Relu6(x), 1), "RELU_0_TO_1"),
    ("two_bounds", lambda g, x: g.Minimum(g.Maximum(x, -1), 1), "RELU_N1_TO_1"),
    ("one_bound", lambda g, x: g.Maximum(x, 0), "RELU"),
    (
        "bound_after_activation",
        lambda g, x: g.Minimum(g.Mul(x, 9, activation=Activation.RELU), 6),
        "MUL RELU6",
    ),
    ("mean_of_two_slopes", lambda g, x: g.Add(g.Mul(x, 0.6), g.Mul(g.Abs(x), 0.4)), "LEAKY_RELU"),
    ("extreme_of_two_slopes", lambda g, x: g.Maximum(x, g.Mul(x, 0.2)), "LEAKY_RELU"),
    ("extreme_of_two_slopes", lambda g, x: g.Minimum(g.Mul(x, 3), x), "LEAKY_RELU"),
    ("extreme_of_two_slopes", lambda g, x: g.Maximum(x, g.Mul(x, SLOPES)), "PRELU"),
    ("selected_slope", lambda g, x: g.Select(g.Greater(x, 0), x, g.Mul(x, 1.5)), "LEAKY_RELU"),
    ("selected_slope", lambda g, x: g.SelectV2(g.Less(x, 0), g.Mul(x, SLOPES), x), "PRELU"),
    ("selected_slope", lambda g, x: g.Select(g.LessEqual(0, x), x, g.Mul(x, 0.1)), "LEAKY_RELU"),
    ("divide_by_root", lambda g, x: g.Div(1, g.Sqrt(g.Exp(x))), "EXP RSQRT"),
    ("divide_by_root", lambda g, x: g.Div(x, g.Sqrt(positive(g, x))), "TANH EXP RSQRT MUL"),
    (
        "divide_by_root",
        lambda g, x: g.Tanh(g.Div(1, g.Sqrt(g.Maximum(x, 0.1)))),
        "MAXIMUM RSQRT TANH",
    ),
    ("constant_power", lambda g, x: g.Pow(x, 2), "MUL"),
    ("constant_power", lambda g, x: g.Pow(positive(g, x), 0.5), "TANH EXP SQRT"),
    ("constant_power", lambda g, x: g.Pow(positive(g, x), -0.5), "TANH EXP RSQRT"),
    ("constant_power", lambda g, x: g.Pow(positive(g, x), -1), "TANH EXP DIV"),
    ("square_of_root", lambda g, x: g.Square(g.Sqrt(g.Abs(x))), "ABS"),
    ("square_of_root", lambda g, x: g.Square(g.Sqrt(g.Add(g.Mul(x, x), 1))), "MUL ADD"),
    (
        "square_of_root",
        lambda g, x: g.Square(g.Transpose(g.Sqrt(g.Abs(x)), [1, 0])),
        "ABS TRANSPOSE",
    ),
    ("square_of_difference", lambda g, x: g.Square(g.Sub(x, g.Tanh(x))), "TANH SQUARED_DIFFERENCE"),
    ("square_of_difference", lambda g, x: g.Mul(d := g.Add(x, signed(8)), d), "SQUARED_DIFFERENCE"),
    ("decomposed_logistic", lambda g, x: g.Div(1, g.Add(g.Exp(g.Neg(x)), 1)), "LOGISTIC"),
    (
        "decomposed_logistic",
        lambda g, x: g.Div(x, g.Add(g.Exp(g.Mul(x, -1.7)), 1)),
        "MUL LOGISTIC MUL",
    ),
    (
        "decomposed_logistic",
        lambda g, x: g.Div(e := g.Exp(g.Tanh(x)), g.Add(1, e)),
        "TANH LOGISTIC",
    ),
    (
        "decomposed_logistic",
        lambda g, x: g.Add(g.Mul(g.Tanh(g.Mul(x, 0.5)), 0.5), 0.5),
        "LOGISTIC",
    ),
    ("spell_out_hard_swish", lambda g, x: g.HardSwish(x), "ADD MUL MUL"),
)
def test_fires(rule, compute, leaves, vary):
    check_rule(rule, model_of(compute, SHAPE), leaves.split(), vary=vary)


@each_refusal(
    ("two_bounds", lambda g, x: g.Maximum(g.Minimum(x, 5), 0), "0..5"),
    ("two_bounds", lambda g, x: g.Maximum(g.Minimum(x, 0), 6), "only one value"),
    ("two_bounds", lambda g, x: g.Relu(g.Minimum(x, [6] * 7 + [5])), "not a single number"),
    ("two_bounds", lambda g, x: g.Relu(g.Minimum(x, np.full((2, 1, 1), 6))), "shape"),
    ("two_bounds", lambda g, x: g.Relu6(g.Minimum(x, np.nan)), "not a single number"),
    ("one_bound", lambda g, x: g.Minimum(x, 6), "no operator"),
    ("extreme_of_two_slopes", lambda g, x: g.Maximum(x, g.Mul(x, 1.5)), "positive inputs"),
    ("extreme_of_two_slopes", lambda g, x: g.Minimum(x, g.Mul(x, 0.5)), "positive inputs"),
    ("selected_slope", lambda g, x: g.Select(g.Less(x, 0), x, g.Mul(x, 0.1)), ""),
    ("selected_slope", lambda g, x: g.Select(g.Greater(x, 1), x, g.Mul(x, 0.1)), "constant 0"),
    ("divide_by_root", lambda g, x: g.Minimum(g.Div(2, g.Sqrt(x)), 1), "infinite result"),
    ("divide_by_root", lambda g, x: g.Exp(g.Div(-1, g.Sqrt(x))), "infinite result"),
    ("divide_by_root", lambda g, x: g.Floor(g.Div(x, g.Sqrt(g.Exp(x)))), "whole step"),
    ("constant_power", lambda g, x: g.Equal(g.Abs(g.Pow(x, -0.5)), np.inf), "infinite result"),
    ("mean_of_two_slopes", lambda g, x: g.Add(g.Mul(x, 0.6), g.Mul(g.Abs(x), 0.5)), "positive"),
    ("bound_after_activation", lambda g, x: g.Minimum(g.Mul(x, 9), 6), "no fused clamp"),
    ("constant_power", lambda g, x: g.Pow(x, 3), "exponent"),
    ("square_of_root", lambda g, x: g.Square(g.Sqrt(g.Add(g.Abs(x), -1))), "could be negative"),
    ("decomposed_logistic", lambda g, x: g.Div(1, g.Add(g.Exp(g.Neg(x)), 2)), "constant 1"),
)
def test_holds_back(rule, compute, because):
    check_refused(rule, model_of(compute, SHAPE), because)


@pytest.mark.parametrize(
    ("name", "compute", "leaves"),
    [
        ("transform_min_max_to_relu6", lambda g, x: g.Maximum(g.Minimum(x, 6), 0), ["RELU6"]),
        ("transform_min_relu_to_relu6", lambda g, x: g.Relu(g.Minimum(x, 6)), ["RELU6"]),
        ("fuse_rsqrt", lambda g, x: g.Div(2, g.Sqrt(x)), ["RSQRT", "MUL"]),
        ("transform_sqrt_div_to_rsqrt_mul", lambda g, x: g.Div(x, g.Sqrt(x)), ["RSQRT", "MUL"]),
    ],
)
def test_passes_of_circle2circle_work_alone(name, compute, leaves):
    assert kinds(optimized(model_of(compute, SHAPE), passes=[name])[0]) == leaves


@pytest.mark.parametrize("compute", [lambda g, x: g.Maximum(x, -np.inf), lambda g, x: g.Pow(x, 1)])
def test_a_bound_or_a_power_that_does_nothing_goes(compute):
    assert check_default(model_of(lambda g, x: g.Tanh(compute(g, x)), SHAPE)) == ["TANH"]


def test_a_large_convolution_keeps_the_bounds_that_xnnpack_merges_into_it():
    g = GraphBuilder()
    y = g.Conv2D(g.input([1, 64, 64, 8]), signed(8, 1, 1, 8), signed(8))
    check_refused("two_bounds", g.model(g.Minimum(g.Maximum(y, 0), 1)), "slower")


def test_integer_bounds_are_left():
    check_refused("one_bound", model_of(lambda g, x: g.Maximum(x, 0), (SHAPE, DType.INT32)))


@pytest.mark.parametrize("bounds", [(0, 6), (-1, 1), (0, 1), (0, 1e9)])
@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point"),
    [(DType.INT8, 0.07, -9), (DType.UINT8, 0.08, 100), (DType.INT16, 0.0007, 0)],
)
def test_quantized_bounds_are_exact_on_every_input(bounds, dtype, scale, zero_point):
    every, quantization = every_integer(dtype), Quantization.of(scale, zero_point)
    g = GraphBuilder()
    low, high = (quantized(g, bound, scale, zero_point, dtype) for bound in bounds)
    raised = g.Maximum(g.input(every.shape, dtype, quantization), low, quantization=quantization)
    model = g.model(g.Minimum(raised, high, quantization=quantization))
    # TFLite Micro lacks two of these clamps, so they are only made on request.
    clamped, _ = optimized(
        model, enable=["transform_min_max_to_relu6", "transform_min_relu_to_relu6"]
    )
    assert len(kinds(clamped)) == 1 or (dtype is DType.INT16 and bounds[1] == 1)
    np.testing.assert_array_equal(run(clamped, every), run(model, every))


def test_a_decomposition_is_not_undone_by_the_default_passes():
    model = model_of(lambda g, x: g.Softmax(g.HardSwish(x)), SHAPE)
    spelled, _ = optimized(model, enable=["decompose_hardswish", "decompose_softmax"])
    assert not {"SOFTMAX", "HARD_SWISH"} & set(kinds(spelled))
    assert_same_results(model, spelled)
    assert kinds(optimized(spelled)[0]) == ["HARD_SWISH", "SOFTMAX"]
