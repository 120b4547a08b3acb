from functools import partial

import numpy as np
import pytest

from circle_rewrite import optimize
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Buffer, DType, Quantization, Value
from tests.passes.cleanup.helpers import I8, check_cleaned
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_example,
    check_refused,
    check_rule,
    custom,
    half,
    kinds,
    model_of,
    optimized,
    quantized,
    run,
    signed,
    sparse,
)

RULE = "evaluate_constants"


def beside_input(make):
    """A model that packs its input with the constant expression `make(g)`."""

    def compute(g):
        value = make(g)
        return g.Pack(g.input(value.shape, value.dtype, value.quantization), value)

    return model_of(compute)


def c(g, *shape):
    return g.constant(signed(*shape))


BY_NAME = {
    "fold_cast": lambda g: g.Cast(g.constant([7, -2], DType.INT64), dtype=DType.INT32),
    "fold_dwconv": lambda g: g.DepthwiseConv2D(c(g, 1, 4, 4, 2), c(g, 1, 2, 2, 2), c(g, 2)),
    "fold_fully_connected": lambda g: g.FullyConnected(c(g, 2, 3), c(g, 4, 3), activation=1),
    "fold_gather": lambda g: g.Gather(c(g, 4, 3), [2, 0], axis=1),
    "fold_mul": lambda g: g.Mul(c(g, 4, 3), 2.0),
    "fold_reshape": lambda g: g.Reshape(c(g, 4, 3), [-1, 2]),
    "fold_squeeze": lambda g: g.Squeeze(c(g, 4, 1)),
    "fold_sparse_to_dense": lambda g: g.SparseToDense([3], [400], c(g, 1), g.constant(0.5)),
    "fold_other_constants": lambda g: g.Softmax(g.Split(1, c(g, 2, 4), num_splits=2)[1]),
}


@pytest.mark.parametrize("name", BY_NAME)
def test_each_name_folds_its_own_operators_only(name):
    example = beside_input(BY_NAME[name])
    for other in BY_NAME.keys() - {name, "fold_other_constants"}:
        assert not optimized(example, passes=[other])[1].rewrites
    model, result = optimized(example, passes=[name])
    assert kinds(model) == ["PACK"]
    assert {r.rule for r in result.rewrites} <= {RULE, "reshape_constant", "scatter_constants"}
    assert_same_results(example, model)


def test_a_chain_folds_to_its_end():
    example = beside_input(lambda g: g.Transpose(g.Add(g.Exp(c(g, 3, 3)), c(g, 3)), [1, 0]))
    check_rule(RULE, example, ["PACK"])


@pytest.mark.parametrize("store", [GraphBuilder.constant, half, partial(quantized, scale=0.1)])
def test_a_constant_that_grows_at_both_ends_is_folded_at_once(store):
    def grown(g):
        so_far = store(g, signed(2, 1 << 15))
        for seed in range(20):
            parts = [so_far, store(g, signed(2, 3, seed=seed))]
            so_far = g.Concatenation(*(parts[::-1] if seed % 3 else parts), axis=-1)
        return so_far

    example = beside_input(grown)
    model, result = optimized(example, passes=["fold_other_constants"])
    assert [rewrite.rule for rewrite in result.rewrites] == ["fold_concat_chain"]
    assert kinds(model) == ["DEQUANTIZE"] * (store is half) + ["PACK"]
    assert_same_results(example, model)


def test_a_growing_input_is_no_constant():
    example = model_of(
        lambda g, x: g.Concatenation(g.Concatenation(x, c(g, 2)), c(g, 3)), [1 << 15]
    )
    check_refused("fold_concat_chain", example, "only join constants")


def test_the_custom_add_v2():
    example = beside_input(lambda g: custom(g, "AddV2", c(g, 2, 3), c(g, 3)))
    twin = beside_input(lambda g: g.Add(c(g, 2, 3), c(g, 3)))
    check_rule("add_custom_constants", example, ["PACK"], twin=twin)


def test_a_reshaped_constant_shares_its_bytes_with_the_original():
    def compute(g, x):
        weights = c(g, 40, 50)
        return g.Add(x, weights), g.Add(g.Reshape(x, [-1]), g.Reshape(weights, [-1]))

    example = model_of(compute, [40, 50])
    model = check_example("reshape_constant", example, ["ADD", "RESHAPE", "ADD"])
    assert len(to_bytes(model)) < 10_000


@pytest.mark.parametrize(
    "pack", [half, lambda g, numbers: g.Dequantize(quantized(g, numbers, 0.03, 5))]
)
def test_packed_weights_are_rearranged_and_stay_packed(pack):
    example = beside_input(lambda g: g.Reshape(g.Transpose(pack(g, signed(20, 30)), [1, 0]), [-1]))
    check_cleaned(example, ["DEQUANTIZE", "PACK"])


def test_a_quantized_pad_fills_with_the_zero_point():
    check_rule(RULE, beside_input(lambda g: g.Pad(quantized(g, signed(3), 0.1, 9), [[1, 2]])))


def uint8_of_two_scales(g):
    return g.Concatenation(*(quantized(g, [1, 2], scale, 0, DType.UINT8) for scale in (0.1, 0.3)))


@pytest.mark.parametrize(
    ("make", "because"),
    [
        (lambda g: g.BroadcastTo(c(g, 1), [100, 100]), "grow"),
        (lambda g: g.Fill([1 << 20, 1 << 20], g.constant(1.0)), "would take"),
        (lambda g: g.Exp(half(g, signed(400))), "grow"),
        (lambda g: g.Log(g.constant([0.0, 1.0])), "infinity"),
        (lambda g: g.Div(g.constant([4, 2]), [2, 0]), "by zero"),
        (lambda g: g.Cast(g.constant([3e9]), dtype=DType.INT32), "does not fit"),
        (lambda g: g.Pow(g.constant([3, 2]), [21, 3]), "overflows"),
        (lambda g: g.Gather(c(g, 3), [-1]), "not defined"),
        (lambda g: g.Tanh(quantized(g, [1], 0.1), quantization=Quantization.of(1 / 128)), "rounds"),
        (uint8_of_two_scales, "quantized differently"),
        (lambda g: g.MaxPool2D(c(g, 1, 2, 2, 1), filter_height=1 << 30, filter_width=9), "window"),
    ],
)
def test_what_is_large_or_not_exact_stays(make, because):
    check_refused(RULE, beside_input(make), because)


def test_a_logarithm_that_is_rounded_up_is_left_to_the_kernel():
    def bits(g):
        return g.Ceil(g.Div(g.Log(g.constant(2.0 ** np.arange(1, 40))), np.log(2)))

    check_cleaned(beside_input(bits), ["LOG", "DIV", "CEIL", "PACK"])


def test_random_numbers_are_not_constants():
    example = beside_input(lambda g: g.Neg(g.RandomUniform([4], dtype=DType.FLOAT32)))
    assert kinds(optimized(example)[0]) == ["RANDOM_UNIFORM", "NEG", "PACK"]


def test_a_constant_output_keeps_an_operator_that_writes_it():
    check_cleaned(model_of(lambda g, x: [g.Neg(x), g.Exp(g.Neg(c(g, 3)))], [3]), ["NEG", "RESHAPE"])


@pytest.mark.parametrize("dtype", [DType.INT8, DType.UINT8, DType.INT16])
def test_quantized_arithmetic_is_folded_to_the_kernel_s_integers(dtype):
    rng = np.random.default_rng(0)
    zero = 128 if dtype is DType.UINT8 else 0

    def compute(g):
        results = []
        for name in ["Add", "Sub", "Mul", "Quantize"] * 15:
            scales = rng.choice([0.02, 0.04, 0.013, 0.3, 0.11], 3)
            operands = [quantized(g, rng.normal(size=17), s, zero, dtype) for s in scales[:2]]
            how = {"quantization": Quantization.of(scales[2], zero), "dtype": dtype}
            if name == "Quantize":
                operands = [rng.choice([operands[0], g.constant(rng.normal(size=17))])]
            value = getattr(g, name)(*operands, **how)
            results.append(g.Pack(value, value))
        return results

    example = model_of(compute)
    model, result = optimized(example, passes=["fold_quantized_constants"])
    assert {rewrite.rule for rewrite in result.rewrites} == {"round_constants"}
    assert 15 < len(result.rewrites) < 60
    np.testing.assert_array_equal(run(model), run(example))


def test_a_tie_is_left_to_the_kernel():
    how = {"dtype": I8[0], "quantization": Quantization.of(0.5)}
    example = beside_input(lambda g: g.Quantize(g.constant([1.25]), **how))
    check_refused("round_constants", example, "round an element")


def int4_per_channel(g):
    nibbles = np.arange(-8, 8).repeat(20) & 15
    stored = Buffer((nibbles[::2] | nibbles[1::2] << 4).astype(np.uint8).tobytes())
    scales = Quantization.of([0.1, 0.2, 0.3, 0.4], axis=0)
    return g.Dequantize(Value("weights", DType.INT4, (4, 80), scales, stored))


@pytest.mark.parametrize(
    "make",
    [
        lambda g: half(g, signed(9, 40)),
        lambda g: g.Dequantize(quantized(g, signed(99, 3), [0.1, 0.02, 0.3], [0, 0, 0], axis=1)),
        int4_per_channel,
        lambda g: sparse(g, DType.FLOAT32),
        lambda g: g.Dequantize(sparse(g, DType.FLOAT16)),
    ],
)
def test_weights_are_only_unpacked_on_request(make):
    example = beside_input(make)
    assert kinds(optimized(example)[0]) == kinds(example)
    model, result = optimized(example, passes=["fold_dequantize", "fold_densify"])
    assert kinds(model) == ["PACK"]
    assert {rewrite.rule for rewrite in result.rewrites} == {"unpack_constant"}
    assert_same_results(example, model)


def test_weights_that_would_not_fold_are_not_read():
    class Unreadable(Buffer):
        view = property(lambda self: pytest.fail("the weights were read"))

    def compute(g, x):
        weights = Value("weights", DType.FLOAT32, (999, 999), None, Unreadable(b"", 0, 4 * 999**2))
        return g.Pack(x, weights, g.Transpose(weights, [1, 0]))

    assert not optimize(model_of(compute, [999, 999]), passes=["fold_other_constants"]).rewrites


def test_floor_div_divides_in_double_precision():
    check_cleaned(beside_input(lambda g: g.FloorDiv(g.constant([1.0, 6.0]), [0.1, 0.2])), ["PACK"])
