import math

import numpy as np
import pytest

from circle_rewrite import DType, GraphBuilder, optimize_file, save
from circle_rewrite.ir import Quantization, Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.runtime import LiteRT, Micro
from tests.support.checks import check_example, check_refused, optimized
from tests.support.graphs import custom, cut, every_integer, kinds, model_of, signed
from tests.support.int8 import Q, int8_input
from tests.targets.micro import check_lowered, random_inputs

OLD_RESIZE = "[operators]\nRESIZE_BILINEAR.max_version = 2\nRESIZE_NEAREST_NEIGHBOR.max_version = 2"


@pytest.fixture
def board(tmp_path):
    def write(text):
        (tmp_path / "board.toml").write_text(f'extends = "tflm"\n{text}')
        return tmp_path / "board.toml"

    return write


def lowered_by(rule, original, target="tflm", feeds=None, **slack):
    model, result = check_lowered(
        original, feeds or random_inputs(original), target=target, **slack
    )
    assert rule in {rewrite.rule for rewrite in result.rewrites}
    return model


@pytest.mark.parametrize("part", ["ComplexAbs", "Real", "Imag"])
@pytest.mark.parametrize(("shape", "lengths"), [([3, 1, 20], [1, 32]), ([2, 5, 20], [4, 16])])
def test_a_spectrum_in_real_numbers(part, shape, lengths):
    def compute(g, x):
        return getattr(g, part)(g.Reshape(g.Rfft2D(x, lengths), [shape[0], -1]))

    lowered_by("spectrum_by_matrices", model_of(compute, shape))


def test_a_huge_spectrum_stays():
    original = model_of(lambda g, x: g.ComplexAbs(g.Rfft2D(x, [1, 8192])), [1, 8192])
    check_refused("spectrum_by_matrices", original, "too large", target="tflm")


@pytest.mark.parametrize("indices", [[[4], [0], [2]], [[1], [1], [1]], [[0, 1], [4, 0], [0, 1]]])
def test_a_scatter_to_known_places(indices):
    shape = [5, 2, 3]
    updates = [3, *shape[len(indices[0]) :]]
    lowered_by("scatter_by_gather", model_of(lambda g, x: g.ScatterNd(indices, x, shape), updates))


def test_a_scatter_to_unknown_places_stays():
    original = model_of(lambda g, i, x: g.ScatterNd(i, x, [5]), ([3, 1], DType.INT32), [3])
    check_refused("scatter_by_gather", original, "not a constant", target="tflm")


def test_a_result_with_a_scale_for_each_channel_is_not_computed_in_float():
    g = GraphBuilder()
    x = g.input([3, 2], DType.INT8, quantization=Quantization.of(0.1))
    original = g.model(g.Exp(x, quantization=Quantization((0.1, 0.2), (0, 0), 1)))
    check_refused("dequantize_around", original, "something else", target="tflm")


def test_a_lone_erf():
    model, result = optimized(model_of(lambda g, x: custom(g, "FlexErf", x), [401]), target="tflm")
    x = np.float32([*np.linspace(-6, 6, 399), 1e30, -1e30])
    assert "erf_by_tanh" in {rewrite.rule for rewrite in result.rewrites}
    np.testing.assert_allclose(
        Micro().outputs(model, [[x]])[0][0], list(map(math.erf, x)), atol=1e-5
    )


@pytest.mark.parametrize("size", [[8, 10], [12, 20], [4, 35]])
@pytest.mark.parametrize(
    ("rule", "resize"),
    [
        ("bilinear_by_filter", "ResizeBilinear"),
        ("nearest_without_centres", "ResizeNearestNeighbor"),
    ],
)
@pytest.mark.parametrize("is_int8", [False, True])
def test_half_pixel_resizing_by_whole_factors(board, rule, resize, size, is_int8):
    g = GraphBuilder()
    x = int8_input(g, [1, 4, 5, 3]) if is_int8 else g.input([1, 4, 5, 3])
    original = g.model(
        getattr(g, resize)(x, size, half_pixel_centers=True, quantization=x.quantization)
    )
    assert "DEQUANTIZE" not in kinds(lowered_by(rule, original, board(OLD_RESIZE), steps=3))


def test_other_factors_stay(board):
    original = model_of(
        lambda g, x: g.ResizeBilinear(x, [6, 6], half_pixel_centers=True), [1, 4, 4, 3]
    )
    check_refused("bilinear_by_filter", original, "whole factors", target=board(OLD_RESIZE))


@pytest.mark.parametrize(
    ("rule", "lacking"), [("reverse_by_slice", ""), ("reverse_by_gather", ', "STRIDED_SLICE"')]
)
def test_reversing(board, rule, lacking):
    original = model_of(lambda g, x: g.ReverseV2(x, [-2]), [2, 5, 3])
    lowered_by(rule, original, board(f'without = ["REVERSE_V2"{lacking}]'))


def test_a_backward_slice_for_the_gpu():
    original = model_of(lambda g, x: cut(g, x, np.s_[:], np.s_[5:0:-2]), [1, 7, 3])
    check_example("slice_forwards", original, ["STRIDED_SLICE", "REVERSE_V2"], target="gpu")


def test_an_int64_result_becomes_int32_with_a_note(tmp_path):
    save(model_of(lambda g, x: g.ArgMax(x, 1, dtype=DType.INT64), [3, 9]), tmp_path / "m.tflite")
    result = optimize_file(tmp_path / "m.tflite", tmp_path / "o.tflite", target="tflm", verify=True)
    assert result.verification.passed and result.target_verification.passed
    assert "return_int32" in {rewrite.rule for rewrite in result.rewrites}
    assert "output 'output_0' is now int32 instead of int64" in result.notes


def test_a_result_that_may_not_fit_stays_int64():
    original = model_of(lambda g, x: g.Cast(x, dtype=DType.INT64), [3])
    check_refused("return_int32", original, "exceed 32 bits", target="tflm")


def test_the_lstm_of_one_step_keeps_its_state():
    g, states = GraphBuilder(), [Value(name, DType.FLOAT32, (2, 4)) for name in "hc"]
    for state in states:
        state.is_variable = True
    weights = [g.constant(signed(4, 3 + n // 4, seed=n)) for n in range(8)]
    biases = [g.constant(signed(4, seed=n)) for n in range(4)]
    operands = [g.input([2, 3]), *weights, None, None, None, *biases, None, None, *states]
    node = g.opaque(
        builtin_op("LSTM"), *operands, results=[y := Value("", DType.FLOAT32, (2, 4))], activation=4
    )
    node.options_table = "LSTMOptions"
    original, calls = g.model(y), [[signed(2, 3, seed=n)] for n in range(3)]
    model, result = optimized(original, target="tflm")
    assert "lower_single_step_lstm" in {rewrite.rule for rewrite in result.rewrites}
    np.testing.assert_allclose(
        Micro().outputs(model, calls), LiteRT().outputs(original, calls), atol=1e-5
    )


def activation(compute):
    g = GraphBuilder()
    return g.model(compute(g, int8_input(g, [1, 4, 4, 16]), quantization=Q(0.03, -100)))


def island(spelling):
    def compute(g, x, **result):
        return g.Quantize(getattr(g, spelling)(g.Dequantize(x)), dtype=DType.INT8, **result)

    return compute


@pytest.mark.parametrize(
    ("rule", "compute", "lacking"),
    [
        ("tabulate_what_is_lacking", lambda g, x, **q: g.Gelu(x, **q), "ELU"),
        (
            "tabulate_what_is_lacking",
            lambda g, x, **q: g.LeakyRelu(x, alpha=0.1, **q),
            "LEAKY_RELU GATHER",
        ),
        ("tabulate_what_is_lacking", lambda g, x, **q: g.HardSwish(x, **q), "HARD_SWISH"),
        ("tabulate_what_is_lacking", lambda g, x, **q: g.HardSwish(x, **q), "HARD_SWISH GATHER"),
        ("tabulate_what_is_lacking", island("Sin"), "SIN"),
        ("square_in_integers", island("Square"), "SQUARE DEQUANTIZE QUANTIZE"),
        ("square_in_integers", island("Square"), "SQUARE"),
    ],
)
def test_an_int8_function_stays_in_integers(board, rule, compute, lacking):
    feeds = [every_integer(DType.INT8).reshape(1, 4, 4, 16)]
    model = lowered_by(rule, activation(compute), board(f"without = {lacking.split()}"), feeds)
    assert not any(value.dtype.is_float for value in model.main.values())


def test_a_function_that_the_target_has_stays():
    assert kinds(optimized(activation(island("Square")), target="tflm")[0]) == kinds(
        activation(island("Square"))
    )
