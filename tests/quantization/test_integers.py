import numpy as np
import pytest

from circle_rewrite import DType, GraphBuilder, Padding, Quantization
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.passes.circle.conversion import convert
from circle_rewrite.quantization.equalization import Ties, equalize
from circle_rewrite.quantization.ranges import best_range, covering, response_of
from circle_rewrite.quantization.statistics import Channels, Histogram, Windows
from circle_rewrite.quantization.weights import rounded_filters
from circle_rewrite.rewrite import Session
from circle_rewrite.runtime import Micro
from tests.quantization.conftest import floats_in, samples_for, snr
from tests.support.checks import assert_same_results
from tests.support.graphs import copy, half, kinds, model_of, quantized, signed
from tests.support.interpreter import run
from tests.support.networks import convolution, random_network
from tests.targets import micro  # noqa: F401 - It skips without the wheel.

IMAGE = [1, 8, 8, 4]


def conv(g, x, channels=8, **options):
    return convolution(g, "Conv2D", x, channels, (3, 3), **options)


OPERATORS = {
    "PRELU": lambda g, x: g.PRelu(x, signed(8) / 3),
    "LEAKY_RELU": lambda g, x: g.LeakyRelu(x, alpha=0.2),
    "SiLU": lambda g, x: g.Mul(x, g.Logistic(x)),
    "HARD_SWISH": lambda g, x: g.HardSwish(x),
    "GELU": lambda g, x: g.Gelu(x),
    "ELU": lambda g, x: g.Elu(x),
    "TANH beside a wider range": lambda g, x: g.Concatenation(g.Tanh(x), x, axis=3),
    "SOFTMAX": lambda g, x: g.Softmax(x),
    "L2_NORMALIZATION": lambda g, x: g.L2Normalization(x),
    "SQUARE and NEG": lambda g, x: g.Neg(g.Square(x)),
    "SQUARED_DIFFERENCE": lambda g, x: g.SquaredDifference(x, g.Mean(x, [3], keep_dims=True)),
    "MAXIMUM": lambda g, x: g.Maximum(x, signed(8)),
    "PADV2": lambda g, x: g.PadV2(x, [[0, 0], [1, 1], [0, 2], [0, 0]], 0.5),
    "a pool behind minus infinity": lambda g, x: g.MaxPool2D(
        g.PadV2(x, [[0, 0], [2, 0], [0, 0], [0, 0]], -np.inf),
        filter_height=3,
        filter_width=1,
        padding=Padding.VALID,
    ),
    "a constant part": lambda g, x: g.Concatenation(x, 3 * signed(1, 8, 8, 2), axis=3),
    "SPLIT": lambda g, x: g.Sub(*g.Split(3, x, num_splits=2)),
    "BATCH_MATMUL": lambda g, x: g.BatchMatMul(x, g.Tanh(x), adj_y=True),
    "TRANSPOSE_CONV": lambda g, x: g.TransposeConv(
        [1, 16, 16, 4], signed(4, 2, 2, 8), x, stride_h=2, stride_w=2
    ),
    "FULLY_CONNECTED": lambda g, x: g.FullyConnected(x, signed(6, 8), keep_num_dims=True),
    "a wide pool": lambda g, x: g.AveragePool2D(
        x, filter_height=4, filter_width=4, padding=Padding.VALID
    ),
    "RESIZE_BILINEAR": lambda g, x: g.ResizeBilinear(x, [11, 13]),
}


def around(compute):
    return model_of(lambda g, x: conv(g, compute(g, conv(g, x))), IMAGE)


@pytest.mark.parametrize("compute", OPERATORS.values(), ids=OPERATORS)
def test_an_operator_becomes_integer_on_both_runtimes(quantize, compute):
    original = around(compute)
    model, result = quantize(original, target="tflm")
    assert not floats_in(model) and not result.failures, result.notes
    assert kinds(model).count("DEQUANTIZE") == 1
    assert min(snr(original, model), snr(original, model, Micro())) > 22
    run(model, *(each[0] for each in samples_for(original, 1)), delegate=True)


@pytest.mark.parametrize("compute", OPERATORS.values(), ids=OPERATORS)
def test_16_bits_run_and_lose_less(quantize, compute):
    original = around(compute)
    model, result = quantize(original, "int16")
    is_mixed = any("has 8 bits" in note for note in result.notes)
    assert snr(original, model) > (22 if is_mixed else 36)


@pytest.mark.parametrize("seed", range(6))
def test_random_networks(quantize, seed):
    original = random_network(seed, DType.FLOAT32)
    model, _ = quantize(original, target="tflm")
    assert not floats_in(model) and snr(original, model, Micro()) > 22
    assert to_bytes(quantize(original, target="tflm")[0]) == to_bytes(model)


def test_what_has_to_stay_float_is_named(quantize):
    original = around(lambda g, x: g.Sin(x))
    model, result = quantize(original)
    assert floats_in(model) == ["SIN"] and snr(original, model) > 22
    assert any("SIN" in note and "stays float: LiteRT has no" in note for note in result.notes)


def test_an_integer_interface_even_around_float_operators(quantize):
    model, _ = quantize(model_of(lambda g, x: g.Sin(conv(g, g.Sin(x))), IMAGE), io_type="uint8")
    assert {v.dtype for v in (*model.main.inputs, *model.main.outputs)} == {DType.UINT8}
    assert list(model.signatures[0].inputs.values()) == list(model.main.inputs)


def test_boxes_and_scores_are_joined_in_float(quantize):
    original = model_of(
        lambda g, x: g.Concatenation(g.Mul(conv(g, x), 300), g.Logistic(conv(g, x)), axis=3), IMAGE
    )
    model, _ = quantize(original)
    x = samples_for(original, 1, seed=1)[0][0]
    assert floats_in(model) == ["CONCATENATION"]
    np.testing.assert_allclose(*(run(each, x)[0][..., 8:] for each in (original, model)), atol=0.05)


def test_float16_hybrid_and_partly_quantized_models(quantize):
    g, scale = GraphBuilder(), Quantization.of(0.04, 3)
    x = g.Conv2D(g.input(IMAGE), half(g, signed(8, 1, 1, 4) / 2), signed(8) / 4)
    x = g.Dequantize(g.Abs(g.Quantize(x, dtype=DType.INT8, quantization=scale), quantization=scale))
    original = g.model(g.FullyConnected(x, quantized(g, signed(64, 8), 0.03), signed(64)))
    model, _ = quantize(original)
    assert kinds(model) == ["QUANTIZE", "CONV_2D", "ABS", "FULLY_CONNECTED", "DEQUANTIZE"]
    assert snr(original, model) > 25


def test_several_inputs_and_a_circle_file(quantize):
    original = model_of(lambda g, x, y: conv(g, g.Add(x, g.Tanh(y))), IMAGE, IMAGE)
    twin = copy(original)
    convert(twin, "circle")
    model, _ = quantize(twin)
    assert model.format == "circle" and not floats_in(model)
    convert(model, "tflite")
    assert snr(original, model) > 25


def test_state_stays_float_and_carries_on(quantize):
    g = GraphBuilder()
    state = Value("state", DType.FLOAT32, (1, 8))
    state.is_variable = True
    x, hidden = (
        g.FullyConnected(g.input([1, 6]), signed(4, 6) / 2),
        Value("", DType.FLOAT32, (1, 8)),
    )
    g.opaque(
        builtin_op("SVDF"),
        x,
        g.constant(signed(2, 4)),
        g.constant(signed(2, 4)),
        None,
        state,
        results=[hidden],
        rank=1,
    )
    hidden.shape = (1, 2)
    original = g.model(g.FullyConnected(hidden, signed(3, 2)))
    model, result = quantize(original)
    assert floats_in(model) == ["SVDF"] and snr(original, model) > 22
    assert any("has state" in note for note in result.notes)


def test_min_snr_moves_layers_to_16_bits_or_fails(quantize):
    original = around(lambda g, x: conv(g, conv(g, x, activation=1)))
    plain = quantize(original)[1].quality[0].outputs[0].snr_db
    model, result = quantize(original, min_snr=plain + 3)
    assert not result.failures and result.quality[0].outputs[0].snr_db >= plain + 3
    assert DType.INT16 in {node.output.dtype for node in model.main}
    assert any("to 16 bits, which costs" in note for note in result.notes)
    assert "under the min_snr of 120" in quantize(original, min_snr=120)[1].failures[0]


def uneven(g, x):
    """Every second channel is faint, and counts all the more afterwards."""
    levels = np.tile([1, 0.02], 4).astype(np.float32)
    x = g.Conv2D(x, signed(8, 3, 3, 4) * levels[:, None, None, None] / 6, levels / 4, activation=1)
    pooled = g.MaxPool2D(g.PRelu(x, signed(8)), filter_height=2, filter_width=2)
    x = g.DepthwiseConv2D(g.Add(x, pooled), signed(1, 3, 3, 8) / levels, signed(8))
    return g.FullyConnected(g.Concatenation(x, g.Relu(x), axis=3), signed(5, 16))


def test_equalizing_keeps_the_results():
    original = model_of(uneven, IMAGE)
    model = copy(original)
    ties = Ties(model.main)
    seen = {value: Channels(value.shape[-1]) for value in ties.labels}
    for value, channels in seen.items():
        channels.add(signed(64, value.shape[-1]) * np.resize([1, 0.02], value.shape[-1]))
    with Session(model).transaction("channels", forced=True) as edit:
        equalize(edit, ties, seen)
    assert not np.array_equal(*(next(iter(each.main)).filter.array for each in (original, model)))
    assert_same_results(original, model)


def test_faint_channels_survive(quantize):
    original = model_of(uneven, IMAGE)
    assert snr(original, quantize(original)[0]) > 22


@pytest.mark.parametrize("barrier", ["Tanh", "Relu6", "Softmax"])
def test_no_factor_passes_an_operator_that_is_not_homogeneous(barrier):
    assert not Ties(around(lambda g, x: getattr(g, barrier)(x)).main).labels


def test_a_range_ends_where_its_reader_saturates():
    seen, graph = Histogram(), model_of(lambda g, x: g.Mul(x, g.Logistic(x)), [1, 9]).main
    seen.add(signed(9999) * 20 - 40)
    scale = best_range([seen], response_of(graph.inputs[0]), DType.INT8, 8)
    assert -12 < scale.dequantize(np.array(-128)) < -4 and seen.low < -100


def test_rounding_by_the_layers_error_beats_rounding_to_the_nearest():
    (layer,) = model_of(lambda g, x: g.FullyConnected(x, signed(16, 32)), [1, 32]).main
    rows, seen = signed(500, 3) @ signed(3, 32) + 0.05 * signed(500, 32) + 2, Windows(layer)
    seen.add(rows)
    weights = layer.filter.array

    def error(found):
        results = rows @ (found.steps * found.scales[:, None]).T + found.biases
        return np.mean((results - rows @ weights.T) ** 2)

    assert (
        error(rounded_filters(weights, None, seen))
        < error(rounded_filters(weights, None, None)) / 20
    )


@pytest.mark.parametrize("mode", ["int8", "int16"])
def test_an_epsilon_still_guards_its_division(quantize, mode):
    def compute(g, x):
        x = g.FullyConnected(x, signed(8, 8))
        return g.Div(x, g.Add(g.Sum(g.Abs(x), [1], keep_dims=True), 1e-6))

    model, _ = quantize(model_of(compute, [1, 8]), mode)
    assert np.abs(run(model, np.zeros((1, 8), np.float32))[0]).max() <= 1


def test_a_mask_does_not_take_the_steps_of_a_softmax(quantize):
    def compute(g, x):
        return g.Softmax(g.Add(g.Abs(g.FullyConnected(x, signed(3, 8))), [0, 0, -1e4]))

    original = model_of(compute, [4, 8])
    assert snr(original, quantize(original)[0]) > 25


@pytest.mark.parametrize("mode", ["int8", "int16"])
def test_a_sum_that_all_but_cancels_gets_a_scale_that_kernels_take(quantize, mode):
    original = around(lambda g, x: g.Add(x, g.Sub(g.Mul(g.Relu(x), 1 + 1e-6), g.Relu(x))))
    assert snr(original, quantize(original, mode)[0]) > 22


def test_logits_that_a_softmax_ignores_get_no_steps(quantize):
    def compute(g, x):
        return g.Softmax(g.FullyConnected(x, signed(4, 8) / 4, [0, 0, 0, -90]))

    original = model_of(compute, [64, 8])
    model, _ = quantize(original)
    (softmax,) = (node for node in model.main if node.kind == "SOFTMAX")
    assert softmax.x.quantization.scale < 0.1 and snr(original, model) > 30


def test_a_small_tensor_gets_room_for_numbers_that_calibration_missed():
    seen, bounded = Histogram(), Histogram()
    for sample in signed(60, 8):
        seen.add(sample)
        bounded.add(sample.clip(-1, 1))
    assert 255 * best_range([seen], np.asarray, DType.INT8, 0.5).scale > 1.2 * (
        seen.high - seen.low
    )
    scale = best_range([bounded], np.asarray, DType.INT8, 0.5).scale
    assert scale == pytest.approx(2 / 255 * 1.0001)  # A little wider, to break ties.


def test_equalized_channels_get_that_room_too():
    samples = signed(96, 16)
    seen = Histogram(16)
    for sample in samples / np.abs(samples).max(0):
        seen.add(sample)
    low, high = best_range([seen], np.asarray, DType.INT8, 0.5).dequantize(np.array([-128, 127]))
    fresh = signed(1000, 16, seed=1) / np.abs(samples).max(0)
    assert np.mean((fresh < low) | (fresh > high)) < 2e-4


def test_pixels_between_steps_round_the_same_way():
    pixels = np.arange(128, 256, dtype=np.float32) / np.float32(127.5) - 1
    steps = covering(-1, 1, DType.INT8).quantize(pixels, DType.INT8)
    assert set(np.diff(steps)) == {1}
