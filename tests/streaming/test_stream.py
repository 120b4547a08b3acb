"""What `--stream` computes, keeps, refuses and says."""

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.errors import UsageError
from circle_rewrite.ir import DType, Quantization
from tests.streaming.networks import SAME, Net, keyword_spotter
from tests.streaming.oracle import BUILTIN, assert_streams
from tests.support.graphs import copy, half, kinds, signed
from tests.support.int8 import random_int8
from tests.support.recurrent import fused_lstm


def streamed(original, hop=1, tolerance=0, **options):
    model = copy(original)
    result = cr.optimize(model, stream=hop, **options)
    expected = assert_streams(original, model := copy(model), 60, BUILTIN, tolerance)
    assert np.ptp([call[0].astype(float) for call in expected], axis=0).any()
    return model, result


def state_shapes(model):
    return [node.output.shape for node in model.main if node.kind == "READ_VARIABLE"]


def says(result, words):
    return any(words in note for note in result.notes)


def test_each_layer_computes_one_row_and_keeps_what_its_reader_needs():
    model, result = streamed(keyword_spotter())
    assert result.after.macs == 3 * 16 * 16 + (3 * 16 + 16 * 32) + (5 * 32 + 32 * 32) + 32 * 6
    assert state_shapes(model) == [(1, 2, 1, 16), (1, 2, 1, 16), (1, 4, 1, 32), (1, 15, 1, 32)]
    assert model.main.inputs[0].shape == (1, 1, 1, 16)
    assert list(model.signatures[0].inputs.items()) == [("input_0", model.main.inputs[0])]
    assert says(result, "a hop takes 2,704 MACs against a window's 47,232 (17.5x fewer)")
    assert says(result, "it keeps 672 bytes of state")


def test_only_the_rows_that_padding_reaches_are_computed_again():
    net = Net()
    x = net.conv(net.conv(net.input((1, 40, 1, 16)), 3, 32, SAME), 3, 32, SAME)
    _, result = streamed(net.g.model(x))
    assert result.after.macs == (1 + 1 + 1) * 3 * 16 * 32 + (2 + 1 + 2) * 3 * 32 * 32


def test_a_causal_network_that_ends_in_its_last_frame_needs_no_edge():
    net = Net()
    x = net.input((1, 64, 1, 8))
    for dilation in (1, 2, 4):
        x = net.add(x, net.conv(net.pad(x, 2 * dilation), 3, 8, dilation=dilation))
    model, result = streamed(net.g.model(net.flat(net.frames(x, -1))))
    assert result.after.macs == 3 * (3 * 8 * 8) and "PAD" not in kinds(model)
    assert [shape[1] for shape in state_shapes(model)] == [2, 4, 8]


def test_a_stride_that_does_not_divide_the_hop_keeps_each_phase():
    _, even = streamed(keyword_spotter(frames=48, stride=2), 2)
    _, odd = streamed(keyword_spotter(frames=48, stride=2), 1)
    assert odd.after.macs == even.after.macs
    assert says(odd, "a hop of 2 takes 2,704 MACs") and not says(even, "no multiple")


def test_a_flat_window_is_counted_in_frames():
    net = Net()
    x = net.g.reshape(net.input((1, 200)), (1, 20, 10, 1))
    x = net.conv(x, 4, 8, across=3)
    model, result = streamed(net.g.model(net.dense(net.flat(x), 3)), 2)
    assert model.main.inputs[0].shape == (1, 20)
    assert says(result, "the newest 2 of 20 frames of 10 numbers")
    assert state_shapes(model) == [(1, 3, 10, 1), (1, 15, 8, 8)]


def test_a_front_end_that_frames_a_signal_is_counted_in_samples():
    net = Net(is_int8=False)
    g, indices = net.g, np.add.outer(np.arange(0, 37, 2), np.arange(4))
    frames = g.Gather(g.reshape(net.input((1, 160)), (40, 4)), indices, axis=0)
    spectra = g.ComplexAbs(g.Rfft2D(g.reshape(frames, (19, 1, 16)), [1, 16]))
    model, result = streamed(g.model(net.dense(spectra, 5)), 8, tolerance=1e-5)
    assert model.main.inputs[0].shape == (1, 8) and result.after.macs == 9 * 5
    assert [node.output.shape for node in model.main if node.kind == "RFFT2D"] == [(1, 1, 9)]


def test_a_window_of_no_fixed_length_has_to_be_given_one():
    net = Net()
    original = net.g.model(net.conv(net.input((1, None, 1, 8)), 3, 8, SAME))
    with pytest.raises(UsageError, match="no fixed window: give it --input-shape"):
        cr.optimize(copy(original), stream=1)
    cr.optimize(original, stream=2, input_shapes={"input_0": [1, 30, 1, 8]})
    assert original.main.inputs[0].shape == (1, 2, 1, 8)


def test_float16_weights_stay_float16():
    g = Net(is_int8=False).g
    x = g.Conv2D(g.input((1, 20, 1, 4)), half(g, signed(8, 3, 1, 4)), signed(8), padding=1)
    model, result = streamed(g.model(g.Tanh(x)), tolerance=1e-5)
    assert "DEQUANTIZE" in kinds(model) and result.after.macs == 8 * 3 * 4


def test_a_dynamic_batch_and_float_ports_around_integers():
    net = Net()
    x = net.g.Quantize(
        net.g.input((None, 20, 1, 8)), dtype=DType.INT8, quantization=Quantization.of(0.03, 7)
    )
    model, _ = streamed(net.g.model(net.g.Dequantize(net.conv(x, 5, 4))))
    assert {n.output.dtype for n in model.main if n.kind == "READ_VARIABLE"} == {DType.INT8}


def test_a_layer_with_state_of_its_own_still_sees_every_window():
    net = Net(is_int8=False)
    x = net.conv(net.input((1, 12, 1, 4)), 3, 8)
    original = net.g.model(fused_lstm(net.g, net.g.reshape(x, (1, 10, 8)), 3))
    _, result = streamed(original, tolerance=1e-5)
    assert result.before.macs - result.after.macs == 9 * 3 * 4 * 8


def dense_first(net, x):
    return net.dense(net.flat(x), 8)


def normalized(net, x):
    return net.conv(net.g.Sub(x, net.g.Mean(x, [1], keep_dims=True)), 3, 8)


def with_positions(net, x):
    return net.conv(net.g.Tanh(net.g.Add(x, signed(*x.shape))), 3, 8)


def hybrid(net, x):
    weights = net.g.constant(random_int8(8, 3, 1, 4), DType.INT8, Quantization.of(0.01))
    return net.g.Conv2D(x, weights, signed(8), padding=1)


def all_padding(net, x):
    return net.conv(net.conv(x, 21, 4, SAME), 3, 8, SAME)


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        (dense_first, "FULLY_CONNECTED 'output_0' combines the whole window"),
        (normalized, "combines the whole window"),
        (with_positions, "another constant for each position"),
        (hybrid, "quantizes its input by the range of the whole window"),
        (all_padding, "padding reaches 20 of the 20 rows"),
    ],
)
def test_what_cannot_gain_is_still_right_and_says_why(layers, reason):
    net = Net(is_int8=False)
    _, result = streamed(net.g.model(layers(net, net.input((1, 20, 1, 4)))), tolerance=1e-5)
    (warning,) = (note for note in result.notes if "streaming gains nothing" in note)
    assert reason in warning


def spectrogram(height, width):
    net = Net()
    return net.g.model(net.conv(net.input((1, height, width, 1)), 3, 4, across=3))


def test_time_is_the_first_axis_if_that_is_also_the_longest():
    assert streamed(spectrogram(20, 8))[0].main.inputs[0].shape == (1, 1, 8, 1)


def test_time_is_the_only_axis_that_a_filter_slides_along():
    net = Net()
    x = net.g.Transpose(net.input((1, 30, 12)), (0, 2, 1))
    model, _ = streamed(net.g.model(net.conv(net.g.reshape(x, (1, 12, 1, 30)), 3, 8)))
    assert model.main.inputs[0].shape == (1, 30, 1)


@pytest.mark.parametrize("shape", [(8, 20), (12, 12)])
def test_an_ambiguous_time_axis_has_to_be_named(shape):
    with pytest.raises(UsageError, match=r"axis 1 \(\d+ long\) or axis 2 .*--time-axis"):
        cr.optimize(spectrogram(*shape), stream=1)
    for name in (2, -2, "input_0=2"):
        model, _ = streamed(spectrogram(*shape), time_axis=name)
        assert model.main.inputs[0].shape == (1, shape[0], 1, 1)


def test_inputs_that_are_joined_frame_by_frame_stream_together():
    net = Net()
    x = net.g.Concatenation(net.input((1, 20, 1, 3)), net.input((1, 20, 1, 5)), axis=3)
    model, _ = streamed(net.g.model(net.conv(x, 3, 8)), 2)
    assert [value.shape for value in model.main.inputs] == [(1, 2, 1, 3), (1, 2, 1, 5)]


def test_a_side_input_stays_whole_once_the_stream_is_named():
    net = Net()
    x, side = net.conv(net.input((1, 20, 1, 8)), 3, 20), net.input((1, 20))
    original = net.g.model(net.add(net.mean(x), side))
    with pytest.raises(UsageError, match="--time-axis INPUT=AXIS"):
        cr.optimize(copy(original), stream=1)
    model, _ = streamed(original, time_axis=["input_0=1"])
    assert [value.shape for value in model.main.inputs] == [(1, 1, 1, 8), (1, 20)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stream": 0}, "from 1 up"),
        ({"stream": "2"}, "from 1 up"),
        ({"stream": 24}, "leaves nothing to keep"),
        ({"stream": 1, "time_axis": 7}, "has no axis 7"),
        ({"stream": 1, "time_axis": "inptu_0=1"}, "did you mean 'input_0'"),
        ({"stream": 1, "time_axis": "time"}, "a number or INPUT=AXIS"),
        ({"time_axis": 1}, "give the hop"),
        ({"state": "ports"}, "state"),
    ],
)
def test_a_wrong_call_leaves_the_model_as_it_was(options, message):
    model = keyword_spotter()
    with pytest.raises(UsageError, match=message):
        cr.optimize(model, **options)
    assert kinds(model) == kinds(keyword_spotter())
