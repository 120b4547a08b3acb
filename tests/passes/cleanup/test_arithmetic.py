import numpy as np
import pytest

from circle_rewrite.ir import Activation, DType, Quantization
from tests.passes.cleanup.helpers import I8, check_cleaned, inner
from tests.support import (
    check_refused,
    check_rule,
    each_example,
    each_refusal,
    every_integer,
    half,
    model_of,
    optimized,
    quantized,
    run,
    signed,
)

A, B, C = (signed(3, seed=seed) + 3 for seed in range(3))
RELU = Activation.RELU


@each_example(
    ("neutral_operand", lambda g, x: g.Add(np.zeros(3), x), []),
    ("neutral_operand", lambda g, x: g.Mul(x, np.ones((1, 1, 3))), ["RESHAPE"]),
    ("neutral_operand", lambda g, x: g.Div(x, 1, activation=RELU), ["RELU"]),
    ("neutral_operand", lambda g, x: g.Pow(x, 1), []),
    ("add_zeros_like", lambda g, x: g.Add(g.ZerosLike(x), x), []),
    ("merge_bounds", lambda g, x: g.Maximum(g.Maximum(x, A - 3), 0.1), ["MAXIMUM"]),
    ("merge_bounds", lambda g, x: g.Minimum(0.1, g.Minimum(x, A - 3)), ["MINIMUM"]),
    ("returns_operand", lambda g, x: g.Maximum(x, -np.inf), []),
    ("returns_operand", lambda g, x: g.Minimum(x, x), []),
    ("returns_operand", lambda g, x: g.Floor(g.Ceil(x)), ["CEIL"]),
    ("cast_to_same_type", lambda g, x: g.Cast(x), []),
    ("constant_select", lambda g, x: g.SelectV2([False], 2.0, x), []),
    ("divide_by_constant", lambda g, x: g.Div(x, A, activation=RELU), ["MUL"]),
    ("scale_and_divide", lambda g, x: g.Div(g.Mul(x, A), B), ["MUL"]),
    ("divide_by_scaled", lambda g, x: g.Div(A, g.Mul(g.Exp(x), B)), ["EXP", "DIV"]),
    ("scale_quotient", lambda g, x: g.Mul(g.Div(A, g.Exp(x)), B), ["EXP", "DIV"]),
    ("merge_scales_and_shifts", lambda g, x: g.Add(g.Sub(x, A), B, activation=RELU), ["ADD"]),
    ("merge_scales_and_shifts", lambda g, x: g.Mul(A, g.Mul(x, B)), ["MUL"]),
    ("merge_scales_and_shifts", lambda g, x: g.Sub(A, g.Add(x, B)), ["SUB"]),
    ("merge_scales_and_shifts", lambda g, x: g.Neg(g.Mul(x, -1)), []),
    ("merge_scales_and_shifts", lambda g, x: g.Mul(g.Add(g.Mul(x, A), B), C), ["MUL", "ADD"]),
    ("merge_scales_and_shifts", lambda g, x: g.Add(g.Mul(g.Sub(A, x), B), C), ["MUL", "ADD"]),
)
def test_one_input(rule, compute, leaves, vary):
    check_rule(rule, model_of(inner(compute), [3, 3]), [*leaves, "PACK"], vary=vary)


@each_example(
    ("add_negated", lambda g, x, y: g.Add(g.Neg(x), y), ["SUB"]),
    ("add_negated", lambda g, x, y: g.Sub(y, g.Mul(x, -1)), ["ADD"]),
    ("negate_difference", lambda g, x, y: g.Sub(0, g.Sub(x, y)), ["SUB"]),
    ("negations_cancel", lambda g, x, y: g.Mul(g.Neg(x), g.Neg(y)), ["MUL"]),
    (
        "negated_select",
        lambda g, x, y: g.Select(g.LogicalNot(g.Less(x, y)), x, y),
        ["LESS", "SELECT"],
    ),
)
def test_two_inputs(rule, compute, leaves, vary):
    check_rule(rule, model_of(compute, [3, 3], [3, 3]), leaves, vary=vary)


@each_refusal(
    ("neutral_operand", lambda g, x: g.Add(x, [0, 0, 1e-30]), "not 0"),
    ("neutral_operand", lambda g, x: g.Add(x, np.zeros((2, 1, 1))), "enlarges"),
    ("neutral_operand", lambda g, x: g.Sub(0, x), ""),
    ("neutral_operand", lambda g, x: g.FloorDiv(x, 1), "rounds down"),
    ("add_zeros_like", lambda g, x: g.Add(x, g.ZerosLike(g.Pack(x, x))), "enlarges"),
    ("merge_bounds", lambda g, x: g.Maximum(g.Maximum(x, np.nan), 1), "NaN"),
    ("divide_by_constant", lambda g, x: g.Floor(g.ReduceMax(g.Div(x, 41), [0])), "whole step"),
    ("merge_scales_and_shifts", lambda g, x: g.Add(g.Mul(g.Sub(x, 101325), 0.3), 0.5), "offset"),
    ("merge_scales_and_shifts", lambda g, x: g.Mul(g.Add(g.Mul(x, 0.3), -3e4), 0.7), "offset"),
    ("constant_select", lambda g, x: g.SelectV2([True, False, True], 2.0, x), "differs"),
    ("divide_by_constant", lambda g, x: g.Div(x, [1, 0, 1]), "range"),
    ("divide_by_constant", lambda g, x: g.Div(x, 3e38), "range"),
    ("divide_by_constant", lambda g, x: g.Floor(g.Add(g.Div(x, 41), x)), "whole step"),
    ("merge_scales_and_shifts", lambda g, x: g.Mul(g.Mul(x, 1e30), 1e30), "range"),
    ("merge_scales_and_shifts", lambda g, x: g.Add(g.Add(x, 3 << 22), -3 << 22), "cancel"),
    ("merge_scales_and_shifts", lambda g, x: g.Add(g.Sub(1, x), 1e-10), "lost"),
    ("merge_scales_and_shifts", lambda g, x: g.Add(g.Sub(1, x), [1, 1e-10, 1]), "lost"),
    ("merge_scales_and_shifts", lambda g, x: g.Mul(g.Sub(g.Mul(x, 0.1), 1), 1e9), "offset"),
    ("merge_scales_and_shifts", lambda g, x: g.Mul(g.Mul(x, A), B[:, None]), "different axes"),
    ("merge_scales_and_shifts", lambda g, x: g.Less(g.Mul(g.Mul(x, 0.1), 10), 1), "whole step"),
)
def test_what_would_differ_stays(rule, compute, because):
    check_refused(rule, model_of(compute, [3, 3]), because)


@pytest.mark.parametrize("users", [40, 200])
def test_a_floor_is_found_behind_many_other_users(users):
    def compute(g, x):
        quotient = g.Tanh(g.Div(x, 41))
        return [*(g.Exp(quotient) for _ in range(users)), g.Floor(quotient)]

    check_refused("divide_by_constant", model_of(compute, [3]))


def test_neutral_truth_values_and_divisors_go():
    def compute(g, x):
        return g.LogicalOr(g.LogicalAnd([True], g.Less(g.FloorDiv(x, 1), 3)), [False])

    check_cleaned(model_of(compute, ([16], DType.INT32)), ["LESS"])


def test_float16_constants_are_seen_through():
    check_cleaned(model_of(inner(lambda g, x: g.Mul(x, half(g, np.ones(99)))), [99]), ["PACK"])


def test_a_power_of_two_is_exact_and_may_feed_a_floor():
    example = model_of(lambda g, x: g.Floor(g.Div(x, 0.25)), [3, 3])
    check_rule("divide_by_constant", example, ["MUL", "FLOOR"])


def test_integer_division_is_not_a_multiplication():
    example = model_of(lambda g, x: g.Div(g.Mul(x, 3), 2), ([8], DType.INT32))
    check_cleaned(example, ["MUL", "DIV"])


def test_integer_chains_merge():
    example = model_of(lambda g, x: g.Add(g.Mul(g.Sub(x, 7), -3), 2), ([8], DType.INT64))
    check_cleaned(example, ["MUL", "ADD"])


def test_a_remainder_of_either_sign():
    example = model_of(lambda g, x: g.Sub(x, g.Mul(g.FloorDiv(x, 7), 7)), ([41], DType.INT32))
    model = check_rule("remainder", example, ["FLOOR_MOD"])
    numbers = np.arange(-20, 21, dtype=np.int32)
    np.testing.assert_array_equal(run(model, numbers)[0], numbers % 7)


@pytest.mark.parametrize(
    ("dtype", "zero_point"), [(DType.INT8, -100), (DType.UINT8, 3), (DType.INT16, 0)]
)
@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul"])
def test_quantized_operators_only_go_where_every_input_comes_back(operator, dtype, zero_point):
    every, quantization = every_integer(dtype), Quantization.of(0.07, zero_point)
    if operator == "Mul":
        cases = [(real, real / steps) for real in (1, 1.001, 1.003) for steps in (1, 2, 3, 127)]
    else:
        cases = [(real, scale) for real in (0, 0.03, 0.036) for scale in (0.001, 0.07, 900, 4e4)]
    gone = []
    for real, scale in cases:

        def compute(g, x, real=real, scale=scale):
            c = quantized(g, real, scale, dtype=dtype)
            return getattr(g, operator)(x, c, quantization=quantization)

        example = model_of(compute, ([every.size], dtype, quantization))
        _, result = optimized(example, passes=["remove_unnecessary_add", "remove_unnecessary_mul"])
        gone.append(bool(result.rewrites))
        if result.rewrites:
            np.testing.assert_array_equal(run(example, every)[0], every)
    assert any(gone) and not all(gone)


def test_a_quantized_addition_of_zero_that_rescales_stays():
    def compute(g, x):
        return g.Add(x, quantized(g, 0, 0.05), quantization=Quantization.of(0.1))

    check_refused("neutral_operand", model_of(compute, ([4], *I8)), "quantized differently")


@pytest.mark.parametrize(
    ("types", "leaves"),
    [
        ("INT32 INT64 INT32", []),
        ("BOOL FLOAT32 INT32", ["CAST"]),
        ("UINT8 INT32 FLOAT32", ["CAST"]),
        ("INT32 FLOAT32 INT32", ["CAST", "CAST"]),
        ("FLOAT32 INT32 FLOAT32", ["CAST", "CAST"]),
        ("FLOAT32 FLOAT16 FLOAT32", ["CAST", "CAST"]),
        ("INT32 UINT8 INT64", ["CAST", "CAST"]),
    ],
)
def test_only_a_cast_that_loses_nothing_is_skipped(types, leaves):
    first, second, third = (DType[name] for name in types.split())
    compute = inner(lambda g, x: g.Cast(g.Cast(x, dtype=second), dtype=third))
    example = model_of(compute, ([16], first))
    if len(leaves) == 2:
        check_refused("cast_through_wider_type", example, "does not hold")
    else:
        check_rule("cast_through_wider_type", example, [*leaves, "PACK"], vary=not leaves)
