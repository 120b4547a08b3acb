import numpy as np
import pytest

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Activation, Padding
from tests.passes.linear.layers import C, hybrid, layer, source
from tests.support import (
    GraphBuilder,
    check_example,
    check_refused,
    check_rule,
    custom,
    half,
    kinds,
    optimized,
    signed,
)

FC = "FULLY_CONNECTED"


def test_a_constant_matrix():
    g = GraphBuilder()
    check_rule("constant_matmul", g.model(g.BatchMatMul(source(g), signed(C, C))), [FC])


@pytest.mark.parametrize("adj_y", [False, True])
@pytest.mark.parametrize("stored", ["float32", "float16", "int8"])
def test_the_matrix_keeps_its_storage(stored, adj_y):
    g = GraphBuilder()
    numbers = signed(1, C, C)
    w = {
        "float32": lambda: g.constant(numbers),
        "float16": lambda: half(g, numbers),
        "int8": lambda: g.Dequantize(hybrid(per_channel=True)(g, numbers, 2)),
    }[stored]()
    model = check_example("constant_matmul", g.model(g.BatchMatMul(source(g), w, adj_y=adj_y)))
    assert [str(value.dtype) for value in model.main.values() if value.is_constant] == [stored]


@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [((C, C, C), {}, "batch of matrices"), ((C, C), {"adj_x": True}, "adj_x")],
)
def test_other_products_stay(shape, options, reason):
    g = GraphBuilder()
    y = g.BatchMatMul(source(g), signed(*shape), **options)
    check_refused("constant_matmul", g.model(y), reason)


def test_computed_weights():
    g = GraphBuilder()
    w = g.Transpose(g.input([C, C]), [1, 0])
    y = g.FullyConnected(source(g), w, signed(C), activation=Activation.RELU)
    check_rule("computed_weights", g.model(y), ["RESHAPE", "BATCH_MATMUL", "ADD"])


def test_computed_weights_without_a_bias():
    g = GraphBuilder()
    y = g.FullyConnected(
        source(g), g.input([3, C]), keep_num_dims=True, activation=Activation.RELU6
    )
    check_example("computed_weights", g.model(y), ["BATCH_MATMUL", "RELU6"])


def test_constant_weights_stay():
    g = GraphBuilder()
    check_refused("computed_weights", g.model(layer(g, "fc", source(g))), "are a constant")


def test_sum_of_layers():
    g = GraphBuilder()
    x = source(g)
    y = g.Add(layer(g, "fc", x), layer(g, "fc", x, seed=1, bias=False), activation=Activation.RELU)
    check_rule("sum_of_layers", g.model(y), [FC])


def test_difference_of_convolutions():
    def example(dilation):
        g = GraphBuilder()
        x = source(g)
        other = layer(g, "conv", x, seed=1, dilation_h_factor=dilation)
        return g.model(g.Sub(layer(g, "conv", x), other))

    check_example("sum_of_layers", example(1), ["CONV_2D"])
    check_refused("sum_of_layers", example(2), "differ")


def chain(first, second):
    g = GraphBuilder()
    y = source(g)
    for seed, (kind, options) in enumerate([first, second]):
        y = layer(g, kind, y, seed=seed, **options)
    return g.model(y)


def test_consecutive_layers():
    check_rule("consecutive_layers", chain(("fc", {}), ("fc", {"keep_num_dims": False})), [FC])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("conv", {"stride_h": 2}), ("pointwise", {"activation": Activation.RELU})),
        (("pointwise", {}), ("conv", {"padding": Padding.VALID, "stride_w": 2})),
        (("fc", {"bias": False}), ("conv", {})),
    ],
)
def test_a_window_and_a_pointwise_layer(first, second):
    check_example("consecutive_layers", chain(first, second), ["CONV_2D"])


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (("fc", {"shape": (1, C)}), ("fc", {"shape": (C, 1)}), "more multiplications"),
        (("pointwise", {}), ("conv", {}), "pads with zeros"),
        (("conv", {}), ("conv", {}), "both layers"),
        (("grouped", {}), ("pointwise", {}), "groups"),
    ],
)
def test_layers_that_stay_apart(first, second, reason):
    check_refused("consecutive_layers", chain(first, second), reason)


def gelu_between_layers(factor=0.5**0.5, spelled_out=True):
    g = GraphBuilder()
    x, v, bias = source(g, [2, C]), signed(C, C), signed(C)
    y = g.FullyConnected(x, v, bias)
    if spelled_out:
        erf = custom(g, "FlexErf", g.FullyConnected(x, v * factor, bias * factor))
        y = g.Mul(g.Add(erf, 1.0), y)
    else:
        y = g.Mul(g.Gelu(y), np.float32(2))
    return g.model(layer(g, "fc", y, seed=1))


def test_gelu_between_layers():
    twin = gelu_between_layers(spelled_out=False)
    check_rule("gelu_between_layers", gelu_between_layers(), [FC, "GELU", FC], twin=twin)
    check_refused("gelu_between_layers", gelu_between_layers(0.7), "divided by")


def test_sum_of_projections():
    def example(depth):
        g = GraphBuilder()
        left = layer(g, "fc", source(g, [2, C]))
        right = layer(g, "fc", source(g, [2, depth]), shape=(C, depth))
        return g.model(g.Sub(left, right, activation=Activation.RELU))

    check_rule("sum_of_projections", example(C), ["CONCATENATION", FC])
    check_refused("sum_of_projections", example(5), "costs more")


def test_sum_of_pointwise_convolutions():
    def example(kind):
        g = GraphBuilder()
        return g.model(g.Add(layer(g, "pointwise", source(g)), layer(g, kind, source(g), seed=1)))

    check_example("sum_of_projections", example("pointwise"), ["CONCATENATION", "CONV_2D"])
    check_refused("sum_of_projections", example("conv"), "has a window")


def siblings(g, kind, count=2):
    x = source(g)
    return [layer(g, kind, x, seed=seed, bias=kind != "fc" or seed) for seed in range(count)]


def test_concatenated_layers():
    g = GraphBuilder()
    check_rule("joined_layers", g.model(g.Concatenation(*siblings(g, "fc", 3), axis=-1)), [FC])


@pytest.mark.parametrize(("shape", "axis"), [([-1, C], -1), ([-1, C], 1), ([-1, 2, 2], -2)])
def test_packed_layers(shape, axis):
    g = GraphBuilder()
    y = g.Pack(*(g.Reshape(part, shape) for part in siblings(g, "conv")), axis=axis)
    check_example("joined_layers", g.model(y), ["CONV_2D", "RESHAPE"])


@pytest.mark.parametrize(
    ("kind", "axis", "reason"), [("conv", 2, "along the channels"), ("grouped", 3, "groups")]
)
def test_joins_that_stay(kind, axis, reason):
    g = GraphBuilder()
    check_refused("joined_layers", g.model(g.Concatenation(*siblings(g, kind), axis=axis)), reason)


def siamese(*factors):
    g = GraphBuilder()
    weights = g.constant(signed(32, 32))
    return g.model(*(g.Mul(g.FullyConnected(g.input([2, 32]), weights), f) for f in factors))


def test_layers_that_share_a_filter_change_together():
    model = check_rule("shared_filter", siamese(3.0, 3.0), [FC] * 2)
    assert len({node.filter.buffer for node in model.main}) == 1


def test_shared_filters_go_by_the_name_of_the_pass():
    name = "fuse_mul_with_fullyconnected"
    assert kinds(optimized(siamese(3.0, 3.0), passes=[name])[0]) == [FC] * 2
    assert kinds(optimized(siamese(3.0, 3.0), disable=[name])[0]).count("MUL") == 2


def test_different_scales_would_store_the_filter_twice():
    check_refused("shared_filter", siamese(3.0, 2.0), "would grow")


def test_a_short_float16_bias_is_unpacked():
    def example(units):
        g = GraphBuilder()
        return g.model(
            g.FullyConnected(source(g), half(g, signed(units, C)), half(g, signed(units)))
        )

    model = check_rule("short_bias", example(32), ["DEQUANTIZE", FC])
    assert len(to_bytes(model)) <= len(to_bytes(example(32)))
    check_refused("short_bias", example(80), "would grow")
