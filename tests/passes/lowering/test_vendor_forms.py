"""Forms that CMSIS-NN or ESP-NN get wrong: each is reported, lowered exactly, and never made."""

import numpy as np
import pytest

from circle_rewrite import check
from circle_rewrite.ir import Activation, DType, Padding, Quantization
from circle_rewrite.targets.checks.vendor_kernels import vendor_kernels
from tests.support import GraphBuilder, check_refused, kinds, optimized, signed
from tests.support.int8 import int8_input, layer, random_int8, stored
from tests.targets.micro import on_micro


def transposed(g, taps, **options):
    x = int8_input(g, [1, 4, 4, 3])
    return layer(
        g,
        "TransposeConv",
        x,
        (5, taps, taps, 3),
        shape=[1, 8, 8, 5],
        stride_h=2,
        stride_w=2,
        **options,
    )


def int16_dense(g, scales, bias_type):
    x = g.input([2, 6], DType.INT16, Quantization.of(1e-3))
    weights = g.constant(random_int8(4, 6), DType.INT8, Quantization.of(scales))
    bias = g.constant([90, -70, 5000, 0], bias_type, Quantization.of(np.multiply(scales, 1e-3)))
    return g.FullyConnected(x, weights, bias, quantization=Quantization.of(4e-3))


def off_centre(g, weights):
    x = int8_input(g, [2, 6])
    return g.FullyConnected(x, stored(g, weights, 0.01, 9), None, quantization=Quantization.of(0.2))


def column_maximum(g):
    x, y = int8_input(g, [1, 3, 4, 5]), int8_input(g, [1, 3, 1, 1])
    return g.Maximum(x, y, quantization=x.quantization)


FORMS = [
    ("unfuse_layer_activation", lambda g: transposed(g, 2, activation=Activation.RELU)),
    ("crop_full_transpose_conv", lambda g: transposed(g, 4)),
    ("add_zero_bias", lambda g: g.DepthwiseConv2D(g.input([1, 4, 4, 3]), signed(1, 3, 3, 3), None)),
    ("widen_bias", lambda g: int16_dense(g, 0.01, DType.INT32)),
    ("fully_connected_as_convolution", lambda g: int16_dense(g, [0.01, 0.02] * 2, DType.INT64)),
    (
        "fully_connected_on_rows",
        lambda g: layer(
            g,
            "FullyConnected",
            int8_input(g, [1, 5, 8]),
            (4, 8),
            per_channel=False,
            keep_num_dims=True,
        ),
    ),
    ("center_filter", lambda g: off_centre(g, random_int8(4, 6) // 2)),
    ("center_filter", lambda g: off_centre(g, np.resize([-127, 127, 3], (4, 6)))),
    (
        "convolve_each_group",
        lambda g: layer(g, "Conv2D", int8_input(g, [1, 5, 5, 6]), (4, 3, 3, 3)),
    ),
    (
        "convolve_each_group",
        lambda g: layer(g, "Conv2D", int8_input(g, [1, 5, 5, 4]), (8, 3, 3, 1)),
    ),
    (
        "pad_single_row",
        lambda g: layer(
            g,
            "Conv2D",
            int8_input(g, [1, 1, 10, 4]),
            (4, 1, 3, 4),
            stride_w=2,
            padding=Padding.VALID,
        ),
    ),
    (
        "pad_single_row",
        lambda g: layer(
            g, "Conv2D", int8_input(g, [1, 1, 8, 3]), (4, 1, 1, 3), stride_w=4, dilation_h_factor=2
        ),
    ),
    (
        "drop_idle_transpose",
        lambda g: g.Relu6(
            x := g.Transpose(int8_input(g, [3, 4]), [0, 1]), quantization=x.quantization
        ),
    ),
    ("broadcast_along_one_axis", column_maximum),
    (
        None,
        lambda g: g.Pad(int8_input(g, [1, 2, 3, 2, 3]), [[0, 0], [1, 0], [0, 1], [1, 1], [0, 2]]),
    ),
    (None, lambda g: g.Transpose(int8_input(g, [2, 3, 4, 5, 6]), [4, 2, 0, 3, 1])),
]


def built(form):
    g = GraphBuilder()
    return g.model(form(g))


@pytest.mark.parametrize(("rule", "form"), FORMS, ids=[str(rule) for rule, _ in FORMS])
def test_it_is_lowered_with_the_same_results(rule, form):
    model = built(form)
    assert [finding.fixable for finding in check(model, "tflm")] == [True]
    lowered, result = optimized(model, passes=[], target="tflm")
    assert not result.failures
    assert not any(map(vendor_kernels, lowered.main))
    assert rule is None or rule in {rewrite.rule for rewrite in result.rewrites}
    feeds = [
        (signed(*v.shape) * 40).clip(-127, 127).astype(v.dtype.numpy) for v in model.main.inputs
    ]
    expected, actual = on_micro([(model, feeds), (lowered, feeds)])
    np.testing.assert_array_equal(actual[0], expected[0])


@pytest.mark.parametrize(("rule", "form"), [row for row in FORMS if row[0]])
def test_it_stays_without_a_target(rule, form):
    check_refused(rule, built(form), "no target")


@pytest.mark.parametrize("target", [None, "tflm"])
def test_transposes_do_not_merge_above_rank_4(target):
    g = GraphBuilder()
    x = g.Transpose(int8_input(g, [2, 3, 4, 30]), [1, 0, 3, 2])
    model = g.model(g.Transpose(g.Reshape(x, [6, 5, 6, 4]), [2, 0, 3, 1]))
    assert (
        max(n.output.rank for n in optimized(model, target=target)[0].main if n.kind == "TRANSPOSE")
        == 4
    )


@pytest.mark.parametrize("target", [None, "tflm"])
def test_reshapes_around_a_dense_layer_do_not_become_keep_num_dims(target):
    g = GraphBuilder()
    rows = g.Reshape(int8_input(g, [1, 5, 8]), [5, 8])
    model = g.model(
        g.Reshape(layer(g, "FullyConnected", rows, (4, 8), per_channel=False), [1, 5, 4])
    )
    *_, dense, last = optimized(model, target=target)[0].main
    assert (dense.kind, dense.keep_num_dims, last.kind) == ("FULLY_CONNECTED", False, "RESHAPE")


def test_a_dense_layer_that_runs_in_neither_form_is_not_rewritten_forever():
    g = GraphBuilder()
    x = layer(g, "Conv2D", int8_input(g, [1, 4, 4, 3]), (8, 1, 1, 3))
    off_centre_rows = Quantization((0.01, 0.02) * 2, (0, 9, 0, 0))
    weights = g.constant(random_int8(4, 8), DType.INT8, off_centre_rows)
    x = g.FullyConnected(x, weights, None, keep_num_dims=True, quantization=Quantization.of(0.2))
    model, result = optimized(g.model(layer(g, "Conv2D", x, (4, 3, 3, 4))), target="tflm")
    assert result.failures
    assert kinds(model) == ["CONV_2D", "FULLY_CONNECTED", "CONV_2D"]
