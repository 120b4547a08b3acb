import pytest

from circle_rewrite.ir import Activation, DType, Quantization
from tests.passes.linear.layers import IMAGE, OPERATORS, QUANTIZED, hybrid, layer, scale_for, source
from tests.support import GraphBuilder, check_example, check_refused, check_rule

RULE = "activation_into_producer"
WINDOW = {"filter_height": 2, "filter_width": 2}


def producer(g, kind, x):
    if kind in OPERATORS:
        return layer(g, kind, x)
    if "Pool" in kind:
        return getattr(g, kind)(x, **WINDOW, quantization=x.quantization)
    return getattr(g, kind)(x, source(g, [4], x.dtype), quantization=x.quantization)


def test_relu_behind_a_convolution():
    g = GraphBuilder()
    (conv,) = check_rule(RULE, g.model(g.Relu(layer(g, "conv", source(g)))), ["CONV_2D"]).main
    assert conv.activation == Activation.RELU


@pytest.mark.parametrize(
    "kind",
    [
        "depthwise",
        "tconv",
        "fc",
        "Add",
        "Sub",
        "Mul",
        "Div",
        "MaxPool2D",
        "AveragePool2D",
        "L2Pool2D",
    ],
)
def test_float_kernels_apply_it(kind):
    g = GraphBuilder()
    assert len(check_example(RULE, g.model(g.ReluN1To1(producer(g, kind, source(g))))).main) == 1


@pytest.mark.parametrize("dtype", QUANTIZED)
@pytest.mark.parametrize("kind", ["conv", "depthwise", "fc", "Add", "Sub", "Mul", "AveragePool2D"])
def test_quantized_kernels_give_the_same_integers(kind, dtype):
    g = GraphBuilder()
    y = producer(g, kind, source(g, dtype=dtype))
    assert len(check_example(RULE, g.model(g.Relu6(y, quantization=y.quantization))).main) == 1


@pytest.mark.parametrize("kind", ["conv", "depthwise", "tconv", "fc"])
def test_hybrid_kernels_apply_it(kind):
    g = GraphBuilder()
    y = g.Relu6(layer(g, kind, source(g), store=hybrid(per_channel=True)))
    check_example(RULE, g.model(y), [OPERATORS[kind]])


def test_two_clamps_merge():
    g = GraphBuilder()
    y = g.Relu6(layer(g, "fc", source(g), activation=Activation.RELU))
    assert next(iter(check_example(RULE, g.model(y)).main)).activation == Activation.RELU6


@pytest.mark.parametrize(
    ("own", "reason"), [(Activation.RELU_N1_TO_1, "[0, 1]"), (Activation.TANH, "no clamp")]
)
def test_clamps_that_do_not_merge(own, reason):
    g = GraphBuilder()
    check_refused(RULE, g.model(g.Relu(layer(g, "fc", source(g), activation=own))), reason)


def test_across_operators_that_copy():
    g = GraphBuilder()
    x = source(g)
    left = g.Transpose(layer(g, "conv", x), [0, 2, 1, 3])
    joined = g.Pad(g.Concatenation(left, g.Mul(x, x), axis=3), [[0, 0], [1, 0], [0, 0], [0, 0]])
    leaves = ["CONV_2D", "TRANSPOSE", "MUL", "CONCATENATION", "PAD", "RESHAPE"]
    check_rule(RULE, g.model(g.Relu6(g.Reshape(joined, [-1, 8]))), leaves)


def test_a_concatenation_with_a_part_that_cannot_clamp_is_left():
    g = GraphBuilder()
    x = source(g)
    check_refused(RULE, g.model(g.Relu(g.Concatenation(layer(g, "conv", x), x, axis=3))))


def test_a_padding_outside_of_the_bounds_is_left():
    g = GraphBuilder()
    y = g.PadV2(layer(g, "fc", source(g, [4, 4])), [[1, 0], [0, 0]], -1.0)
    check_refused(RULE, g.model(g.Relu(y)), "outside of the bounds")


def test_quantized_transpose_conv_is_left():
    g = GraphBuilder()
    y = layer(g, "tconv", source(g, dtype=DType.INT8))
    check_refused(RULE, g.model(g.Relu(y, quantization=y.quantization)), "not every kernel")


def test_another_zero_point_moves_into_the_layer():
    g = GraphBuilder()
    y = layer(g, "conv", source(g, dtype=DType.INT8))
    check_example(RULE, g.model(g.Relu6(y, quantization=Quantization.of(0.4, -128))), ["CONV_2D"])


@pytest.mark.parametrize(
    ("after", "reason"),
    [(Quantization.of(0.4, -128), "saturates"), (Quantization.of(0.2, 3), "second time")],
)
def test_a_requantization_that_shows_is_left(after, reason):
    g = GraphBuilder()
    y = layer(g, "conv", source(g, dtype=DType.INT8))
    check_refused(RULE, g.model(g.Relu(y, quantization=after)), reason)


def test_a_clamp_to_what_the_type_holds_goes():
    g = GraphBuilder()
    narrow = Quantization.of(6 / 255, -128)
    y = g.Relu6(g.input(IMAGE, DType.INT8, narrow), quantization=narrow)
    check_rule("idle_activation", g.model(g.Transpose(y, [1, 0, 2, 3])), ["TRANSPOSE"])


def test_a_wider_clamp_goes_although_the_value_has_other_users():
    g = GraphBuilder()
    y = layer(g, "fc", source(g), activation=Activation.RELU6)
    check_rule("idle_activation", g.model(y, g.Tanh(g.Relu(y))), ["FULLY_CONNECTED", "TANH"])


def test_a_clamp_that_can_bite_stays():
    g = GraphBuilder()
    y = g.Relu(source(g, dtype=DType.INT8), quantization=scale_for(DType.INT8))
    check_refused("idle_activation", g.model(y), "outside of the bounds")


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT8])
def test_a_clamp_in_front_of_a_max_pool(dtype):
    def example(pool):
        g = GraphBuilder()
        x = source(g, dtype=dtype)
        y = g.Relu6(x, quantization=x.quantization)
        return g.model(getattr(g, pool)(y, **WINDOW, quantization=x.quantization))

    check_rule("activation_into_max_pool", example("MaxPool2D"), ["MAX_POOL_2D"])
    check_refused("activation_into_max_pool", example("AveragePool2D"))
