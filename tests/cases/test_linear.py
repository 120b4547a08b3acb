"""Known answers for the rules around convolutions and fully connected layers."""

import numpy as np
import pytest

from circle_rewrite import load
from circle_rewrite.ir import Activation, Padding
from tests.support import check_default, kinds, model_of, optimized, run, signed

MARGIN = [[0, 0], [1, 1], [1, 1], [0, 0]]


def conv(g, x, channels=4, **options):
    return g.Conv2D(x, signed(channels, 3, 3, 3), signed(channels), **options)


def fully_connected(g, rows, depth, units):
    return g.FullyConnected(g.input([rows, depth]), signed(units, depth), signed(units))


def conv_batchnorm_relu6(g):
    gamma, beta = signed(2, 4)
    return g.Relu6(g.Add(g.Mul(conv(g, g.input([1, 6, 6, 3])), gamma), beta))


def conv_relu_then_negative_mul(g):
    return g.Mul(conv(g, g.input([1, 6, 6, 3]), 2, activation=Activation.RELU), [-1.5, 2.0])


def conv_shared_weights(g):
    x, weights = g.input([1, 6, 6, 3]), g.constant(signed(4, 3, 3, 3))
    first, second, gamma = signed(3, 4)
    return [g.Mul(g.Conv2D(x, weights, first), gamma), g.Conv2D(x, weights, second)]


def conv_then_tanh(g):
    return g.Tanh(conv(g, g.input([1, 6, 6, 3])))


def concat_then_relu(g):
    return g.Relu(g.Concatenation(g.input([2, 3]), g.input([2, 2]), axis=1))


def fc_add_raises_rank(g):
    return g.Add(fully_connected(g, 3, 4, 2), signed(1, 1, 2))


def fc_add_along_rows(g):
    return g.Add(fully_connected(g, 4, 6, 4), signed(4, 1))


def fc_square_scale_and_shift(g):
    gamma, beta = signed(2, 5)
    return g.Add(g.Mul(fully_connected(g, 2, 5, 5), gamma), beta)


def pad_conv_is_same(g):
    return [conv(g, g.Pad(g.input([1, 8, 8, 3]), MARGIN), padding=Padding.VALID)]


def pad_conv_stride2_is_not_same(g):
    x = g.Pad(g.input([1, 8, 8, 3]), MARGIN)
    return [conv(g, x, padding=Padding.VALID, stride_h=2, stride_w=2)]


def pad_then_max_pool(g):
    x = g.Pad(g.Neg(g.Abs(g.input([1, 6, 6, 2]))), MARGIN)
    return g.MaxPool2D(x, padding=Padding.VALID, filter_height=3, filter_width=3)


def dynamic_batch_stays_dynamic(g):
    return g.Relu(g.Add(conv(g, g.input([None, 4, 4, 3]), 2), signed(2, seed=1)))


LEAVES = {
    conv_batchnorm_relu6: ["CONV_2D"],
    conv_relu_then_negative_mul: ["CONV_2D", "MUL"],
    conv_shared_weights: ["CONV_2D", "MUL", "CONV_2D"],
    conv_then_tanh: ["CONV_2D", "TANH"],
    concat_then_relu: ["CONCATENATION", "RELU"],
    fc_add_raises_rank: ["FULLY_CONNECTED", "ADD"],
    fc_add_along_rows: ["FULLY_CONNECTED", "ADD"],
    fc_square_scale_and_shift: ["FULLY_CONNECTED"],
    pad_conv_is_same: ["CONV_2D"],
    pad_conv_stride2_is_not_same: ["PAD", "CONV_2D"],
    pad_then_max_pool: ["ABS", "NEG", "PAD", "MAX_POOL_2D"],
    dynamic_batch_stays_dynamic: ["CONV_2D"],
}


@pytest.mark.parametrize("case", LEAVES, ids=lambda case: case.__name__)
def test_case(case):
    assert check_default(model_of(case)) == LEAVES[case]


def test_the_batch_stays_dynamic():
    original = model_of(dynamic_batch_stays_dynamic)
    model, _ = optimized(original)
    assert model.main.outputs[0].declared.signature == (-1, 4, 4, 2)
    x = signed(3, 4, 4, 3)
    np.testing.assert_allclose(run(model, x), run(original, x), atol=1e-5)


@pytest.mark.parametrize(
    ("prefix", "kind", "most"),
    [
        ("blazeface_back", "RELU", 0),
        ("dilated_conv", "SPACE_TO_BATCH_ND", 0),
        ("mobilenet_v2", "PAD", 5),  # Those in front of the five layers of stride 2.
        ("ultraface", "SPACE_TO_BATCH_ND", 0),
    ],
)
def test_real_models(corpus, prefix, kind, most):
    model, _ = optimized(load(corpus(prefix)))
    assert kinds(model).count(kind) <= most
