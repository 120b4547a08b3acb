import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_rewrite.ir import Activation, DType, Quantization
from tests.support import (
    GraphBuilder,
    check_refused,
    check_rule,
    every_integer,
    half,
    kinds,
    optimized,
    run,
    signed,
)

RULE = "subtract_constant"


def test_name_activation_and_origin_stay():
    g = GraphBuilder()
    model = g.model(g.Sub(g.Tanh(g.input([1, 4, 3])), signed(3), activation=Activation.RELU))
    _, add = check_rule(RULE, model, ["TANH", "ADD"]).main
    assert (add.name, add.activation) == ("output_0", Activation.RELU)
    assert list(optimized(model)[1].rewrites[0].origin) == [1]


@pytest.mark.parametrize("dtype", [DType.INT32, DType.INT64])
@pytest.mark.parametrize("activation", [Activation.NONE, Activation.RELU6])
def test_integers(dtype, activation):
    g = GraphBuilder()
    check_rule(
        RULE, g.model(g.Sub(g.input([4, 3], dtype), [5, -2, 0], activation=activation)), ["ADD"]
    )


def test_float16_weights_stay_float16():
    g = GraphBuilder()
    model = check_rule(
        RULE, g.model(g.Sub(g.input([2, 300]), half(g, signed(300)))), ["DEQUANTIZE", "ADD"]
    )
    assert next(model.nodes()).x.dtype is DType.FLOAT16


def quantized_sub(dtype, scales, zero_points, numbers):
    x, c, y = map(Quantization.of, scales, zero_points)
    every_input = every_integer(dtype)[:, None].repeat(len(numbers), 1)
    g = GraphBuilder()
    result = g.Sub(
        g.input(every_input.shape, dtype, x), g.constant(numbers, dtype, c), quantization=y
    )
    return g.model(result), every_input


@pytest.mark.parametrize(
    ("dtype", "zero_points", "numbers"),
    [
        (DType.INT8, (-3, 0, 7), [-128, 127, 5]),
        (DType.UINT8, (120, 3, 140), [0, 255, 17]),
        (DType.INT16, (0, 0, 0), [-3000]),
    ],
)
def test_quantized(dtype, zero_points, numbers):
    model, every_input = quantized_sub(dtype, (0.0625, 0.03125, 0.0813), zero_points, numbers)
    rewritten, _ = optimized(model, passes=["replace_sub_with_add"])
    assert kinds(rewritten) == ["ADD"]
    np.testing.assert_array_equal(run(rewritten, every_input), run(model, every_input))


@given(
    st.sampled_from([DType.INT8, DType.UINT8, DType.INT16]),
    st.tuples(*[st.sampled_from([0.02, 0.05, 0.08, 0.25]) | st.floats(0.001, 0.5)] * 3),
    st.lists(st.integers(0, 127), min_size=1, max_size=20),
)
def test_whatever_is_rewritten_is_exact_for_every_input(dtype, scales, numbers):
    model, every_input = quantized_sub(
        dtype, scales, (0, 0, 0) if dtype is DType.INT16 else (9, 60, 100), numbers
    )
    rewritten, _ = optimized(model, passes=["replace_sub_with_add"])
    np.testing.assert_array_equal(run(rewritten, every_input), run(model, every_input))


def test_the_lowest_integer_has_no_negative():
    g = GraphBuilder()
    check_refused(RULE, g.model(g.Sub(g.input([2], DType.INT32), [1, -(2**31)])), "would overflow")
    check_refused(
        RULE, quantized_sub(DType.INT16, (0.25, 0.5, 0.3), (0, 0, 0), [-32768])[0], "would overflow"
    )


def test_a_large_shared_constant_is_not_stored_twice():
    g = GraphBuilder()
    x, c = g.input([2, 500]), g.constant(signed(500))
    check_refused(RULE, g.model(g.Sub(x, c), g.Mul(x, c)), "the file would grow")


def test_a_sum_that_would_wrap_in_the_vectorized_kernel_is_left():
    model, _ = quantized_sub(DType.INT8, (0.0064, 0.0236, 7.8e-5), (-126, -128, 0), [127])
    check_refused(RULE, model, "too small for ADD")
