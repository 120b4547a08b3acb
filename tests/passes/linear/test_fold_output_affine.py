import numpy as np
import pytest

from circle_rewrite.ir import Activation, DType
from tests.passes.linear.layers import OPERATORS, C, hybrid, layer, source
from tests.support import (
    GraphBuilder,
    check_example,
    check_refused,
    check_rule,
    half,
    kinds,
    model_of,
    optimized,
    run,
    signed,
)

SCALE, SHIFT = "scale_after_layer", "shift_after_layer"
BOTH = [
    "fuse_mul_with_conv", "fuse_mul_with_fullyconnected", "fuse_add_with_conv",
    "fuse_add_with_tconv", "fuse_add_with_fully_connected",
]  # fmt: skip
SIGNS = np.float32([1.5, -0.3, 2.5, -7])
WINDOW = {"filter_height": 2, "filter_width": 2}


def in_float16(g, numbers, axis):
    return half(g, numbers)


def test_scale():
    g = GraphBuilder()
    check_rule(SCALE, g.model(g.Mul(layer(g, "conv", source(g)), SIGNS)), ["CONV_2D"])


def test_shift():
    g = GraphBuilder()
    y = g.Add(layer(g, "fc", source(g), bias=False), SIGNS)
    check_rule(SHIFT, g.model(y), ["FULLY_CONNECTED"])


@pytest.mark.parametrize("kind", OPERATORS)
def test_every_spelling_behind_every_layer(kind):
    g = GraphBuilder()
    y = layer(g, kind, source(g), bias=kind != "tconv")
    a, b, c, d = signed(4, y.shape[-1])
    y = g.Sub(a, g.Neg(g.Div(g.Sub(g.Mul(b, y), c.reshape(1, 1, -1)), d)))
    y = g.Add(g.Mul(y, 0.3), 2.0, activation=Activation.RELU6)
    check_example(SCALE, g.model(y), [OPERATORS[kind]], passes=BOTH)


@pytest.mark.parametrize(
    ("name", "kind"), [("conv", "conv"), ("dwconv", "multiplier"), ("tconv", "tconv")]
)
def test_batchnorm_passes_take_their_own_layer(name, kind):
    g = GraphBuilder()
    y = layer(g, kind, source(g))
    gamma, beta = signed(2, y.shape[-1])
    example = g.model(g.Add(g.Mul(y, gamma), beta, activation=Activation.RELU))
    check = check_rule if name == "conv" else check_example
    check(
        "batchnorm_after_layer", example, [OPERATORS[kind]], passes=[f"fuse_batchnorm_with_{name}"]
    )
    assert len(kinds(optimized(example, passes=["fuse_mul_with_fullyconnected"])[0])) == 3


BETWEEN = {
    "flatten": lambda g, y: (g.Reshape(y, [2, -1]), np.tile(SIGNS, 16)),
    "heads": lambda g, y: (g.Reshape(y, [-1, 2, 2]), SIGNS.reshape(2, 2)),
    "nchw": lambda g, y: (g.Transpose(y, [0, 3, 1, 2]), SIGNS.reshape(C, 1, 1)),
    "crop": lambda g, y: (g.Slice(y, [0, 1, 0, 0], [-1, 2, -1, -1]), SIGNS),
    "mean": lambda g, y: (g.Mean(y, [1, 2]), SIGNS),
    "average": lambda g, y: (g.AveragePool2D(y, **WINDOW), SIGNS),
    "maximum": lambda g, y: (g.MaxPool2D(y, **WINDOW), np.abs(SIGNS)),
    "global maximum": lambda g, y: (g.ReduceMax(y, [1, 2]), np.abs(SIGNS)),
    "pixel shuffle": lambda g, y: (g.DepthToSpace(y, block_size=2), 127.5),
    "pixel unshuffle": lambda g, y: (g.SpaceToDepth(y, block_size=2), -0.3),
    "tile": lambda g, y: (g.Tile(y, [1, 2, 1, 1]), SIGNS),
    "resize": lambda g, y: (g.ResizeBilinear(y, [7, 7]), SIGNS),
    "join": lambda g, y: (
        g.Concatenation(y, layer(g, "depthwise", g.inputs[0]), axis=-1),
        signed(2 * C),
    ),
    "sum": lambda g, y: (g.Sub(y, layer(g, "depthwise", g.inputs[0])), SIGNS),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_across_other_operators(between):
    g = GraphBuilder()
    y, c = BETWEEN[between](g, layer(g, "conv", source(g)))
    example = g.model(g.Add(g.Mul(y, c), c))
    assert len(check_example(SCALE, example, passes=BOTH).main) == len(example.main) - 2


def test_a_shift_crosses_a_residual_sum():
    g = GraphBuilder()
    x = source(g)
    y = g.Add(g.Add(x, layer(g, "fc", x)), SIGNS)
    check_rule(SHIFT, g.model(y), ["FULLY_CONNECTED", "ADD"])


def test_the_scale_of_attention_goes_into_a_projection():
    g = GraphBuilder()
    x = source(g, [2, C, C])
    scores = g.BatchMatMul(g.Transpose(layer(g, "fc", x), [0, 2, 1]), x)
    leaves = ["FULLY_CONNECTED", "TRANSPOSE", "BATCH_MATMUL"]
    check_example(SCALE, g.model(g.Mul(scores, 0.3)), leaves)


def test_a_positive_scale_crosses_rectifiers():
    g = GraphBuilder()
    y = g.LeakyRelu(layer(g, "conv", source(g), activation=Activation.RELU), alpha=0.1)
    check_example(SCALE, g.model(g.Mul(y, np.abs(SIGNS))), ["CONV_2D", "LEAKY_RELU"])


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda g, y: g.Mul(g.MaxPool2D(y, **WINDOW), SIGNS), "negative scale"),
        (lambda g, y: g.Mul(g.Transpose(y, [0, 1, 3, 2]), SIGNS), "channel alone"),
        (lambda g, y: g.Mul(g.Mean(y, [3]), SIGNS), "keep the channels"),
        (lambda g, y: g.Mul(g.ReduceMax(y, [3]), np.abs(SIGNS)), "keep the channels"),
        (lambda g, y: g.Mul(g.ReduceMax(y, [1]), SIGNS), "negative scale"),
        (lambda g, y: g.Mul(g.SpaceToDepth(y, block_size=2), signed(16)), "keep the channels"),
        (
            lambda g, y: g.Mul(
                g.StridedSlice(y, [0] * 4, [0] * 4, [1, 1, 1, -1], begin_mask=15, end_mask=15),
                SIGNS,
            ),
            "keep the channels",
        ),
        (lambda g, y: g.Mul(g.BatchMatMul(y, g.inputs[0]), SIGNS), "keep the channels"),
        (lambda g, y: g.Mul(g.Add(y, y), SIGNS), "more than once"),
        (lambda g, y: g.Mul(y, np.float32([1, np.inf, 1, 1])), "not finite"),
        (lambda g, y: g.Mul(y, 3e38), "not be finite"),
        (lambda g, y: g.Mul(y, 1e-37), "underflow"),
        (lambda g, y: g.Div(y, np.float32([1, 0, 1, 1])), "by zero"),
        (lambda g, y: g.Div(SIGNS, y), ""),
    ],
)
def test_scales_that_stay(build, reason):
    g = GraphBuilder()
    check_refused(SCALE, g.model(build(g, layer(g, "conv", source(g)))), reason)


def test_a_shift_does_not_cross_a_padding_or_an_activation():
    g = GraphBuilder()
    x = source(g, [C, C])
    padded = g.Add(g.Pad(layer(g, "fc", x), [[1, 0], [0, 0]]), SIGNS)
    clamped = g.Add(layer(g, "fc", x, activation=Activation.RELU), SIGNS)
    check_refused(SHIFT, g.model(padded, clamped), "fused activation")


def test_float16_weights_take_a_shift_and_a_power_of_two():
    g = GraphBuilder()
    y = layer(g, "conv", source(g), store=in_float16)
    y = g.Add(g.Mul(y, np.float32([1, -2, 4, 2])), SIGNS)
    unpack, _ = check_example(SCALE, g.model(y), ["DEQUANTIZE", "CONV_2D"], passes=BOTH).main
    assert unpack.x.dtype is DType.FLOAT16


def test_float16_weights_are_not_rounded_again():
    g = GraphBuilder()
    y = g.Mul(layer(g, "conv", source(g), store=in_float16), SIGNS)
    check_refused(SCALE, g.model(y), "rounded again")


@pytest.mark.parametrize("kind", ["conv", "depthwise", "tconv", "fc"])
def test_hybrid_weights_take_a_scale_in_their_quantization(kind):
    g = GraphBuilder()
    y = g.Add(g.Mul(layer(g, kind, source(g), store=hybrid(per_channel=True)), SIGNS), SIGNS)
    (node,) = check_example(SCALE, g.model(y), [OPERATORS[kind]], passes=BOTH).main
    assert node.filter.dtype is DType.INT8


def test_one_quantization_scale_takes_only_one_factor():
    def example(factor):
        g = GraphBuilder()
        return g.model(g.Mul(layer(g, "conv", source(g), store=hybrid(per_channel=False)), factor))

    check_example(SCALE, example(0.7), ["CONV_2D"])
    check_refused(SCALE, example(SIGNS), "no scale for each")
    check_refused(SCALE, example(0.0), "would be zero")


def test_a_filter_of_round_numbers_stays_exact_in_front_of_a_floor():
    def mean(weights):
        return model_of(lambda g, x: g.Floor(g.Div(g.FullyConnected(x, weights), 49)), [200, 49])

    levels = np.arange(200, dtype=np.float32)[:, None]
    model, _ = optimized(mean(np.ones((1, 49))))
    np.testing.assert_array_equal(run(model, levels.repeat(49, 1))[0], levels)
    assert kinds(optimized(mean(signed(1, 49)))[0]) == ["FULLY_CONNECTED", "FLOOR"]


def test_large_shared_weights_are_not_copied():
    g = GraphBuilder()
    x, weights = g.input([2, 1024]), g.constant(signed(1024, 1024))
    first, second = (g.FullyConnected(x, weights) for _ in range(2))
    check_refused(SCALE, g.model(g.Mul(first, 3.0), second), "is shared")


def test_gates_behind_a_split():
    g = GraphBuilder()
    x = source(g, [2, C])
    both = g.Add(*(layer(g, "fc", x, shape=(3 * C, C), seed=seed, bias=False) for seed in (1, 2)))
    first, second, third = g.Split(-1, both, num_splits=3)
    gates = g.Tanh(g.Add(first, SIGNS)), second, g.Sub(third, 0.5)
    leaves = ["FULLY_CONNECTED", "FULLY_CONNECTED", "ADD", "SPLIT", "TANH"]
    check_example("affine_after_split", g.model(*gates), leaves)


def test_scales_behind_an_uneven_split():
    g = GraphBuilder()
    first, second = g.SplitV(layer(g, "conv", source(g)), [1, 3], 3, num_splits=2)
    example = g.model(g.Mul(first, -2.5), g.Sub(signed(3), second, activation=Activation.RELU))
    check_rule("affine_after_split", example, ["CONV_2D", "SPLIT_V", "RELU"])


def test_a_negation_behind_a_split():
    g = GraphBuilder()
    first, second = g.Split(3, layer(g, "conv", source(g)), num_splits=2)
    check_example("affine_after_split", g.model(first, g.Neg(second)), ["CONV_2D", "SPLIT"])


def test_a_layer_with_a_quantization_recipe_is_left():
    g = GraphBuilder()
    y = g.Mul(layer(g, "fc", source(g), quant_spec=b"recipe"), SIGNS)
    check_refused(SCALE, g.model(y), "recipe")


def test_a_split_along_another_axis_is_left():
    g = GraphBuilder()
    first, second = g.Split(1, layer(g, "conv", source(g)), num_splits=2)
    check_refused("affine_after_split", g.model(g.Add(first, SIGNS), second), "channels")


def test_a_shift_stays_out_of_a_long_sum():
    g = GraphBuilder()
    y = g.Add(g.Mean(layer(g, "conv", source(g, [1, 32, 32, C])), [1, 2]), 100.0)
    check_refused(SHIFT, g.model(y), "costs digits")
