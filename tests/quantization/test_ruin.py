"""What ruins a model, and how it is avoided, repaired or refused."""

import re
import shlex

import numpy as np
import pytest

from circle_rewrite import DType, Quantization, UsageError, load, optimize, save
from circle_rewrite.quantization.rare_errors import exposed_outputs
from circle_rewrite.runtime import Micro
from tests.quantization import honesty
from tests.quantization.conftest import floats_in, snr
from tests.support.checks import run_command
from tests.support.graphs import copy, kinds, model_of, signed
from tests.support.interpreter import run
from tests.support.networks import convolution
from tests.targets import micro  # noqa: F401 - It skips without the wheel.

IMAGE = [1, 6, 6, 3]
UNITS = np.geomspace(0.01, 1000, 8, dtype=np.float32)


def dense(g, x, units=8, seed=0, **options):
    weights = signed(units, x.shape[-1], seed=seed) / np.sqrt(x.shape[-1])
    return g.FullyConnected(x, weights, signed(units, seed=seed) / 4, **options)


def was_searched(result):
    return any(note.startswith("moved ") for note in result.notes)


def test_a_spectrum_before_a_logarithm_stays_float(quantize):
    angles = np.outer(np.arange(9), np.arange(16)) * np.pi / 8

    def compute(g, x):
        x = g.Mul(x, np.hanning(16))
        real, imaginary = (g.FullyConnected(x, wave(angles)) for wave in (np.cos, np.sin))
        power = g.Add(g.Mul(real, real), g.Mul(imaginary, imaginary))
        bands = g.FullyConnected(g.Sqrt(power), np.abs(signed(4, 9)), np.full(4, 1e-6))
        return dense(g, g.Log(bands))

    def fading(x):
        return x * np.geomspace(1, 1e-4, 10, dtype=np.float32)[:, None]

    original = model_of(compute, [10, 16])
    model, result = quantize(original, shaped=fading, target="tflm")
    assert [node.x.dtype for node in model.main if node.op.macs] == [DType.FLOAT32] * 3 + [
        DType.INT8
    ]
    assert snr(original, model, Micro(), fading) > 30 and not was_searched(result)


@pytest.mark.parametrize(
    ("compute", "floats"),
    [
        (lambda g, x: g.Log(g.Softmax(x, beta=3.0)), ["SOFTMAX", "LOG"]),
        (lambda g, x: g.Log(g.Logistic(g.Mul(x, 2.0))), ["LOGISTIC", "LOG"]),
        (lambda g, x: g.Log(g.Add(g.Logistic(x), 1.0)), ["ADD", "LOG"]),
    ],
)
def test_only_numbers_near_a_pole_stay_float(quantize, compute, floats):
    original = model_of(lambda g, x: compute(g, dense(g, x)), [16, 8])
    model, result = quantize(original)
    assert floats_in(model) == floats and snr(original, model) > 20 and not was_searched(result)


def test_a_divisor_that_passes_through_zero(quantize):
    def compute(g, x):
        return dense(g, g.Tanh(dense(g, g.Abs(g.Div(x, dense(g, x))))))

    original = model_of(compute, [4, 8])
    model, _ = quantize(original)
    assert floats_in(model) == ["FULLY_CONNECTED", "DIV", "ABS", "FULLY_CONNECTED", "TANH"]
    assert snr(original, model) > 30


def test_the_size_of_one_signed_number_before_a_logarithm_stays_float(quantize):
    def compute(g, x):
        return dense(g, g.Log(g.Add(g.Abs(dense(g, g.Tanh(dense(g, x)))), 1e-5)))

    original = model_of(compute, [1, 8])
    model, result = quantize(original, count=48)
    assert [node.x.dtype for node in model.main if node.op.macs][1:] == [DType.FLOAT32, DType.INT8]
    assert snr(original, model) > 25 and not was_searched(result)


def test_rare_errors_near_a_pole_are_refused_unless_a_ratio_is_asked_for(here):
    content, _, draw = honesty.random_case(426)
    np.save("s.npy", draw(192))
    options = {"quantize": "int8", "calibrate": "s.npy"}
    assert "cannot bound it" in optimize(load(content), **options).failures[0]
    assert not optimize(load(content), min_snr=20, **options).failures


def test_probabilities_and_constant_divisors_are_not_held_to_that():
    def compute(g, x):
        return [g.Div(x, UNITS), g.Softmax(g.Log(x)), g.Tanh(g.Div(UNITS, x))]

    graph = model_of(compute, [1, 8]).main
    assert list(exposed_outputs(graph)) == [graph.outputs[2]]


def raw(x):
    return (x + 5) * UNITS


@pytest.mark.parametrize("passes", [None, []], ids=["folded", "as it came"])
def test_unlike_features_are_quantized_after_their_normalization(quantize, passes):
    original = model_of(lambda g, x: dense(g, g.Mul(g.Sub(x, 5 * UNITS), 1 / UNITS)), [1, 8])
    model, result = quantize(original, shaped=raw, count=96, passes=passes)
    assert snr(original, model, shaped=raw) > 30 and not was_searched(result)
    assert len(floats_in(model)) == 2 and "FULLY_CONNECTED" not in floats_in(model)


def test_unlike_features_in_one_integer_input_are_refused(quantize):
    original = model_of(lambda g, x: dense(g, g.Mul(g.Sub(x, 5 * UNITS), 1 / UNITS)), [1, 8])
    (failure,) = quantize(original, shaped=raw, io_type="int8")[1].failures
    assert "is ruined" in failure and "--io-type" in failure


def test_boxes_and_scores_in_one_integer_output_come_with_the_command_that_splits_them(here):
    def compute(g, x):
        joined = g.Concatenation(g.Mul(dense(g, x), 300), g.Logistic(dense(g, x, 3)), axis=1)
        return g.Transpose(joined, [1, 0])

    save(model_of(compute, [16, 8]), "m.tflite")
    np.save("s.npy", signed(24, 16, 8))
    command = shlex.split(
        "optimize m.tflite -o o.tflite --quantize int8 --calibrate s.npy --io-type int8"
    )
    refused = run_command(*command)
    assert refused.exit_code == 1 and not (here / "o.tflite").exists()
    advice = re.search(r"--outputs .+(?=, or)", refused.stderr)[0]
    assert run_command(*command, *shlex.split(advice)).exit_code == 0
    assert [value.dtype for value in load("o.tflite").main.outputs] == [DType.INT8] * 2


def cancelling(offset):
    """A small signal rides on a large one between two layers, where no cause is known."""

    def compute(g, x):
        x = g.Tanh(dense(g, x))
        carried = g.Add(dense(g, x, seed=1), g.Mul(g.Abs(x), offset))
        return dense(g, g.Tanh(g.Sub(carried, g.Mul(g.Abs(x), offset * (1 + 1e-6)))), seed=2)

    return copy(model_of(compute, [8, 8]))


@pytest.mark.parametrize(("offset", "moved_to"), [(300, "16 bits"), (1e6, "float")])
def test_a_ruined_result_is_repaired_where_it_is_at_fault(quantize, offset, moved_to):
    original = cancelling(offset)
    model, result = quantize(original, target="tflm")
    (note,) = (note for note in result.notes if note.startswith("moved "))
    assert f"to {moved_to}, which costs" in note and "is ruined" in note
    assert not result.failures and snr(original, model, Micro()) > 10
    assert [node for node in model.main if node.op.macs][-1].x.dtype is DType.INT8


def test_without_float_kernels_it_is_refused(quantize, here):
    (here / "bytes.toml").write_text(
        '[every_operator]\ntypes = ["i8|i32"]\n[operators]\n'
        + "".join(
            f"{kind} = {{}}\n"
            for kind in [
                "ABS",
                "ADD",
                "CONV_2D",
                "FULLY_CONNECTED",
                "MUL",
                "RESHAPE",
                "SUB",
                "TANH",
            ]
        )
    )
    _, result = quantize(cancelling(300), target="bytes.toml", io_type="int8")
    assert len(result.failures) == 1 and "under the floor of 10" in result.failures[0]


def test_a_lower_min_snr_lowers_the_floor(quantize):
    _, result = quantize(cancelling(300), min_snr=-20)
    assert not result.failures and not was_searched(result)


@pytest.mark.parametrize("name", ["TANH", "tanh_*", "fully_connected_?"])
def test_keep_float(quantize, name):
    original = copy(model_of(lambda g, x: dense(g, g.Tanh(g.Mul(dense(g, x), 2))), [4, 8]))
    model, _ = quantize(original, keep_float=[name])
    assert floats_in(model) == ["FULLY_CONNECTED" if "fully" in name else "TANH"]
    with pytest.raises(UsageError, match="did you mean 'TANH'"):
        quantize(original, keep_float="TANG")


def test_hard_swish_gets_a_scale_that_its_kernel_takes(quantize):
    def negative(x):
        return -30 * np.abs(x)

    original = model_of(lambda g, x: [g.HardSwish(x), dense(g, x)], [64, 8])
    model, result = quantize(original, shaped=negative)
    assert not result.failures and "HARD_SWISH" not in floats_in(model)
    assert snr(original, model, Micro(), negative) > 10


@pytest.mark.parametrize("activation", [0, 1])
def test_a_transposed_convolution_keeps_16_bits(quantize, activation):
    def compute(g, x):
        options = {"stride_h": 2, "stride_w": 2, "activation": activation}
        return g.TransposeConv([1, 12, 12, 4], signed(4, 2, 2, 3), x, signed(4), **options)

    original = model_of(compute, IMAGE)
    assert snr(original, quantize(original, "int16", target="tflm")[0], Micro()) > 43


def test_a_long_flat_softmax(quantize):
    original = model_of(lambda g, x: g.Softmax(dense(g, x, 2000), beta=0.5), [1, 8])
    model, result = quantize(original, target="tflm")
    assert snr(original, model, Micro()) > 15 and not was_searched(result)


@pytest.mark.parametrize("bits", ["pair", 8, 4])
def test_fake_quantization_gives_its_range_and_goes(quantize, bits):
    def fake(g, x):
        if bits != "pair":
            return g.FakeQuant(x, min=-0.5, max=2.05, num_bits=bits)
        return g.Dequantize(
            g.Quantize(x, dtype=DType.UINT8, quantization=Quantization.of(0.01, 50))
        )

    original = model_of(lambda g, x: dense(g, fake(g, dense(g, fake(g, x))), seed=1), [16, 8])
    model, _ = quantize(original, runtime="2.17")
    last = [node for node in model.main if node.op.macs][-1]
    assert last.x.quantization.scale == pytest.approx(0.17 if bits == 4 else 0.01)
    assert not floats_in(model) and snr(original, model) > (20 if bits == 4 else 35)
    if bits != 4:
        assert kinds(model) == ["QUANTIZE", "FULLY_CONNECTED", "FULLY_CONNECTED", "DEQUANTIZE"]


@pytest.mark.parametrize("outlier", [1, 100])
def test_a_dense_layer_has_one_scale_unless_that_costs_precision(quantize, outlier):
    weights = signed(16, 64)
    weights[0, 0] = outlier
    original = model_of(lambda g, x: g.FullyConnected(x, weights), [4, 64])
    model, _ = quantize(original, shaped=lambda x: x * (np.arange(64) > 0), passes=[])
    (layer,) = (node for node in model.main if node.op.macs)
    assert layer.kind == ("FULLY_CONNECTED" if outlier == 1 else "CONV_2D")
    assert layer.filter.quantization.per_tensor == (outlier == 1)


def test_a_uint8_image_takes_raw_pixels(quantize):
    def pixels(x):
        return (150 + 15 * x).astype(np.uint8)

    original = model_of(lambda g, x: convolution(g, "Conv2D", x, 8, (3, 3)), IMAGE)
    model, _ = quantize(original, shaped=pixels, pixel_range=(0, 1), io_type="uint8")
    photo = pixels(signed(*IMAGE))
    got = model.main.outputs[0].quantization.dequantize(run(model, photo)[0])
    np.testing.assert_allclose(got, run(original, photo / np.float32(255))[0], atol=0.02)
    with pytest.raises(UsageError, match="raw pixels"):
        quantize(original, shaped=pixels, mean=(100, 110, 120), std=(50,), io_type="uint8")


@pytest.mark.parametrize("seed", [0, 1, 2, 20, 123, 333, 368, 518])
def test_the_reported_ratio_holds_on_fresh_samples(seed):
    verdict, details = honesty.check(seed)
    assert verdict != "off", details
