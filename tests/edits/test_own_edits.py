"""Scales in `cr.edit`, and what `GraphBuilder` lets a user write."""

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite import DType
from circle_rewrite.formats import to_bytes
from tests.edits.oracles import draw
from tests.support import model_of, signed
from tests.support.int8 import Q, int8_input, layer, random_int8, stored
from tests.support.resizing import run_resized

LAYERS = {
    "FullyConnected": ((3, 4), {}),
    "Conv2D": ((3, 2, 2, 4), {}),
    "DepthwiseConv2D": ((1, 2, 2, 4), {}),
    "TransposeConv": ((3, 2, 2, 4), {"shape": [1, 4, 4, 3]}),
}


def even_layer(spelling="FullyConnected", per_channel=False):
    """Its weights are even, so twice the scale holds the same real numbers."""
    g, (shape, options) = cr.GraphBuilder(), LAYERS[spelling]
    weights = random_int8(*shape) // 2 * 2
    y = layer(g, spelling, int8_input(g, [1, 4, 4, 4]), weights, per_channel=per_channel, **options)
    model = cr.load(to_bytes(g.model(y)))
    return model, model.main.outputs[0].producer


def results(model):
    return run_resized(to_bytes(model), [draw(0, [1, 4, 4, 4], DType.INT8)])[0].astype(int)


def halved(b, value, axis=0, count=None):
    scales = np.resize(value.quantization.scales, count or len(value.quantization.scales))
    return b.constant(value.array // 2, value.dtype, Q(2 * scales, axis=axis))


@pytest.mark.parametrize("spelling", LAYERS)
@pytest.mark.parametrize(("was", "now"), [(False, False), (True, True), (False, True)])
def test_the_bias_follows_the_scales_of_the_filter(spelling, was, now):
    model, node = even_layer(spelling, was)
    expected, axis = results(model), 3 if spelling == "DepthwiseConv2D" else 0
    with cr.edit(model) as b:
        b.replace(node.filter, halved(b, node.filter, axis, node.filter.shape[axis] if now else 1))
    assert np.abs(results(model) - expected).max() <= 1 < np.ptp(expected)


def test_the_bias_follows_the_scale_of_the_input():
    model, node = even_layer()
    expected = results(model)
    with cr.edit(model) as b:
        wide = b.Quantize(node.x, dtype=DType.INT8, quantization=Q(0.06, -3))
        b.replace(node.output, b.like(node, wide))
    (_, node), finer = model.main, 0.06 * model.main.outputs[0].producer.filter.quantization.scale
    assert node.bias.quantization.scale == pytest.approx(finer)
    assert np.abs(results(model) - expected).max() <= 1


@pytest.mark.parametrize("with_filter", [False, True])
def test_a_new_bias_means_what_its_scale_says(with_filter):
    model, node = even_layer()
    expected = results(model)
    with cr.edit(model) as b:
        scale = node.bias.quantization.scale
        b.replace(node.bias, b.constant(node.bias.array * 4, DType.INT32, Q(scale / 4)))
        if with_filter:
            b.replace(node.filter, halved(b, node.filter))
    assert np.abs(results(model) - expected).max() <= 1


def test_a_shared_bias_stays_for_the_other_layer():
    g = cr.GraphBuilder()
    first = layer(g, "FullyConnected", int8_input(g, [1, 4]), (3, 4), per_channel=False).producer
    twin = g.constant(first.filter.array, DType.INT8, first.filter.quantization)
    model = g.model(first.output, (second := g.like(first, first.x, twin)))
    numbers = first.bias.array
    with cr.edit(model) as b:
        b.replace(first.filter, halved(b, first.filter))
    np.testing.assert_array_equal(second.producer.bias.array, numbers)
    np.testing.assert_allclose(first.bias.array, numbers / 2, atol=0.5)


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        (Q(1e-12), "does not fit int32"),
        (Q(0.0), "positive"),
        (Q(0.01, 3), "zero point of 0"),
        (Q([0.01, 0.02]), "do not fit its axis"),
        (Q([0.01] * 4, axis=1), "channels along axis 0"),
    ],
)
def test_scales_that_the_kernel_cannot_take_are_refused(quantization, message):
    model, node = even_layer()
    before = to_bytes(model)
    with pytest.raises(cr.UsageError, match=message), cr.edit(model) as b:
        b.replace(node.filter, b.constant(node.filter.array, DType.INT8, quantization))
    assert to_bytes(model) == before


def test_bare_numbers_for_a_bias_are_refused_where_its_scale_changes():
    model, node = even_layer()
    with pytest.raises(cr.UsageError, match="has to state its own"), cr.edit(model) as b:
        b.replace(node.filter, halved(b, node.filter))
        b.replace(node.bias, node.bias.array // 2)


def test_an_operator_that_copies_numbers_keeps_their_scale():
    g = cr.GraphBuilder()
    token = stored(g, [[2, 4]], 0.05, -3)
    model = g.model(g.Concatenation(int8_input(g, [1, 2]), token, axis=0))
    with pytest.raises(cr.UsageError, match="needs the scale of its result"), cr.edit(model) as b:
        b.replace(token, halved(b, token))


@pytest.mark.parametrize(
    ("compute", "dtype"),
    [
        (lambda g, x: g.Cast(x, out_data_type=DType.INT32), np.int32),
        (lambda g, x: g.Cast(x, out_data_type=2), np.int32),
        (lambda g, x: g.ArgMax(x, 1, output_type=DType.INT64), np.int64),
        (lambda g, x: g.Shape(x, out_type=DType.INT64), np.int64),
        (lambda g, x: g.TopKV2(x, 1)[1], np.int32),
        (lambda g, x: g.Unique(g.Reshape(x, [-1]))[1], np.int32),
        (lambda g, x: g.Unique(g.Reshape(x, [-1]), idx_out_type=DType.INT64)[1], np.int64),
        (lambda g, x: g.Conv2D(x, signed(2, 1, 1, 2)), np.float32),
        (lambda g, x: g.DepthwiseConv2D(x, signed(1, 1, 1, 2)), np.float32),
    ],
)
def test_a_built_model_runs_and_has_the_type_that_was_asked_for(compute, dtype, tmp_path):
    cr.save(model := model_of(compute, [1, 4, 4, 2]), path := tmp_path / "m.tflite")
    (result,) = run_resized(path.read_bytes(), [signed(1, 4, 4, 2)])
    assert result.dtype == dtype == model.main.outputs[0].dtype.numpy


def conv(**options):
    return lambda g, x: g.Conv2D(x, signed(2, 2, 2, 2), **options)


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda g, x: g.Cast(x, out_data_type=DType.INT32, dtype=DType.BOOL), "ask for int32"),
        (lambda g, x: g.Cast(x, out_data_type=99), "has to be a tensor type"),
        (lambda g, x: g.Add(x, x, dtype=DType.INT32), "gives float32, not int32"),
        (lambda g, x: g.ArgMax(x, 1, dtype=DType.FLOAT32), "gives int32, not float32"),
        (lambda g, x: g.Concatenation(x, g.Cast(x, dtype=DType.INT32)), "differ in type"),
        (lambda g, x: g.Quantize(x, dtype=DType.INT8), "needs an integer dtype and a quant"),
        (lambda g, x: g.Dequantize(x), "needs a quantized"),
        (lambda g, x: g.Tanh(int8_input(g, [2])), "needs a quantization"),
        (conv(bias=signed(3)), "2 channels, and a bias for 3"),
        (conv(dilation_h_factor=0), "dilation_h_factor is 0, and has to be at least 1"),
        (conv(stride_w=-1), "stride_w is -1"),
        (conv(stride_h=1.5), "stride_h of CONV_2D cannot be 1.5"),
        (conv(padding=7), "has to be a Padding"),
        (conv(padding="SAME"), "cannot be 'SAME'"),
        (conv(activation=9), "has to be an Activation"),
        (lambda g, x: g.MaxPool2D(x), "filter_width is 0"),
        (lambda g, x: g.SpaceToDepth(x, block_size=0), "block_size is 0"),
        (lambda g, x: g.MirrorPad(x, [[0, 0]] * 4, mode=2), "mode is 2"),
    ],
)
def test_what_no_runtime_takes_is_not_saved(compute, message, tmp_path):
    with pytest.raises(cr.Error, match=message):
        cr.save(model_of(compute, [1, 4, 4, 2]), tmp_path / "m.tflite")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", [{"dilation_w_factor": 0}, {"padding": 2}, {"activation": 6}])
def test_an_option_out_of_range_in_a_file_is_never_rewritten(option, tmp_path):
    model = model_of(lambda g, x: g.Mul(conv()(g, x), 2.0), [1, 4, 4, 2])
    node = next(iter(model.main))
    node.options = {**node.options, **option}
    with pytest.raises(cr.ModelError, match=f"broken: CONV_2D .* {next(iter(option))} is"):
        cr.save(model, tmp_path / "m.tflite")
    loaded = cr.load(to_bytes(model))
    cr.optimize(loaded)
    assert list(loaded.operator_counts()) == ["CONV_2D", "MUL"]
