import numpy as np
import pytest

from circle_rewrite import load
from circle_rewrite.ir import Activation, DType, Padding, Quantization
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_example,
    check_refused,
    check_rule,
    custom,
    every_integer,
    kinds,
    optimized,
    quantized,
    run,
    signed,
)

REAL = DType.FLOAT32, None
I8, U8 = (DType.INT8, Quantization.of(0.1, -3)), (DType.UINT8, Quantization.of(0.1, 125))
I16 = DType.INT16, Quantization.of(0.1 / 128)
OTHER_I8, OTHER_I16 = (DType.INT8, Quantization.of(0.11, 5)), (DType.INT16, Quantization.of(0.0005))
CLIPPING_I16 = DType.INT16, Quantization.of(0.1 / 256)


def convert(g, x, storage):
    dtype, quantization = storage
    return (
        g.Quantize(x, dtype=dtype, quantization=quantization) if quantization else g.Dequantize(x)
    )


def chain(source, *steps, size=256):
    """Conversions, and one operator behind them so that the output needs no copy."""
    g = GraphBuilder()
    x = g.input([1, size], *source)
    for step in steps:
        x = convert(g, x, step)
    return g.model(g.Transpose(x, [1, 0]))


def every_input(dtype):
    if dtype is DType.FLOAT32:
        return np.float32(np.arange(-301, 302) * np.float32(0.05))[None]  # Half of these are ties.
    return every_integer(dtype)[None]


@pytest.mark.parametrize(
    ("rule", "steps", "leaves"),
    [
        ("quantize_to_the_same", [I8, I8], []),
        ("quantize_back", [I8, REAL, I8], []),
        ("quantize_back", [OTHER_I16, REAL, OTHER_I16], []),
        ("quantize_back", [U8, REAL, I8], ["QUANTIZE"]),
        ("skip_lossless_step", [U8, I8, U8], []),
        ("skip_lossless_step", [I8, I16, I8], []),
        ("skip_lossless_step", [U8, I16, I8], ["QUANTIZE"]),
        ("skip_lossless_step", [REAL, U8, I8], ["QUANTIZE"]),
    ],
)
def test_lossless_steps_go_by_default_and_change_no_input(rule, steps, leaves):
    x = every_input(steps[0][0])
    model = chain(*steps, size=x.size)
    short, result = optimized(model, passes=["remove_lossless_quantize"])
    assert (kinds(short), result.rewrites[0].rule) == ([*leaves, "TRANSPOSE"], rule)
    assert optimized(model)[1].rewrites_by_pass["remove_lossless_quantize"]
    for delegate in (False, True):
        np.testing.assert_array_equal(*(run(m, x, delegate=delegate) for m in (short, model)))


@pytest.mark.parametrize(
    "steps",
    [
        [I8, OTHER_I8],
        [I8, REAL, OTHER_I8],
        [I8, OTHER_I8, I8],
        [I8, CLIPPING_I16, I8],
        [I8, U8, REAL],
        [I16, I8, I16],
        [REAL, I8, REAL],
        [REAL, I16, I8],
        [U8, I8, OTHER_I8],
    ],
)
def test_steps_that_round_or_clip_stay_by_default(steps):
    assert kinds(optimized(chain(*steps))[0]).count("QUANTIZE") == sum(s != REAL for s in steps[1:])


def streaming(width=8, storage=I8):
    g = GraphBuilder()
    state, frame = g.input([3, width]), g.input([1, width], *storage)
    return g.model(convert(g, g.Concatenation(state, g.Dequantize(frame), axis=0), I8))


def test_a_concatenation_takes_quantized_parts_as_they_are():
    check_rule("concatenate_quantized", streaming(), ["QUANTIZE", "CONCATENATION"])
    check_refused("concatenate_quantized", streaming(storage=OTHER_I8), "no part")
    check_refused("concatenate_quantized", streaming(width=5), "last few")


@pytest.mark.parametrize(
    ("rule", "steps", "leaves"),
    [
        ("quantize_to_the_same", [I8, I8], []),
        ("convert_once", [REAL, OTHER_I16, I8], ["QUANTIZE"]),
        ("convert_once", [I8, OTHER_I16, OTHER_I8], ["QUANTIZE"]),
        ("convert_once", [I8, REAL, OTHER_I8], ["QUANTIZE"]),
        ("convert_once", [I8, OTHER_I8, REAL], ["DEQUANTIZE"]),
        ("keep_last_pair", [REAL, OTHER_I16, REAL, OTHER_I16, REAL], ["QUANTIZE", "DEQUANTIZE"]),
    ],
)
def test_rounding_steps_go_on_request(rule, steps, leaves):
    check_example(rule, chain(*steps), [*leaves, "TRANSPOSE"])


def test_a_conversion_without_a_kernel_is_not_made():
    check_refused("convert_once", chain(I16, I8, U8), "int16 to uint8")


@pytest.mark.parametrize(
    ("rule", "rounded"),
    [
        (
            "convert_once",
            lambda g, x: g.Dequantize(convert(g, x, (DType.INT8, Quantization.of(1 / 127)))),
        ),
        ("skip_fake_quant", lambda g, x: g.FakeQuant(x, min=-1.0, max=1.0, num_bits=8)),
    ],
)
def test_simulated_quantization_goes_on_request(rule, rounded):
    g = GraphBuilder()
    model = g.model(rounded(g, g.Tanh(g.input([4, 8]))))
    check_rule(rule, model, ["TANH"])
    assert not optimized(model)[1].rewrites


def test_the_tolerance_covers_the_rounding_noise_of_a_deep_model():
    g = GraphBuilder()
    x = g.input([1, 8, 8, 16])
    for seed in range(12):
        weights, bias = signed(16, 3, 3, 16, seed=seed) / 72**0.5, signed(16, seed=seed) / 10
        x = g.Conv2D(x, weights, bias, activation=Activation.RELU6, padding=Padding.SAME)
        x = g.Dequantize(convert(g, x, (DType.INT8, Quantization.of(6 / 255, -128))))
    check_example("convert_once", g.model(x), ["CONV_2D"] * 12)


def test_tensorflows_fake_quant_goes_too():
    g = GraphBuilder()
    limits = g.constant(-1.0), g.constant(1.0)
    model = g.model(custom(g, "FlexFakeQuantWithMinMaxVars", g.Tanh(g.input([4])), *limits))
    assert kinds(optimized(model, passes=["remove_fakequant"])[0]) == ["TANH"]


def prelu(slopes, dtype):
    step, zero = 0.1 / 2 ** (dtype.bits - 8), 128 * (dtype is DType.UINT8)
    same = {"quantization": Quantization.of(step, zero)}
    g = GraphBuilder()
    x = g.input([1, 4, 4, 4], dtype, **same)
    if dtype is DType.UINT8:
        negative = g.Minimum(x, quantized(g, 0, step, zero, dtype), **same)
    else:
        negative = g.Sub(x, g.Abs(x, **same), quantization=Quantization.of(2 * step))
    scaled = g.Mul(negative, quantized(g, slopes, step / 25, zero, dtype), **same)
    return g.model(g.Add(g.Relu(x, **same), scaled, **same))


@pytest.mark.parametrize(
    ("slopes", "dtype", "kind"),
    [
        ([0.3, -0.2, 0.05, 0], DType.INT8, "PRELU"),
        ([0.3, 0.2, 0.05, 0.4], DType.UINT8, "PRELU"),
        ([-0.2], DType.INT8, "LEAKY_RELU"),
        ([0.1], DType.INT16, "LEAKY_RELU"),
    ],
)
def test_quantized_prelu_fuses_on_request(slopes, dtype, kind):
    model = prelu(slopes, dtype)
    assert_same_results(model, check_example("quantized_prelu", model, [kind]), tolerance=0.02)
    assert kind not in kinds(optimized(model)[0])


def test_int16_has_no_portable_prelu():
    check_refused("quantized_prelu", prelu([0.1, 0.2, 0.3, 0.4], DType.INT16), "int16")


def test_the_real_quantized_models(corpus):
    model = load(corpus("gtcrn_micro_onnx2tf_int8"))
    assert kinds(optimized(model)[0]).count("ABS") == 39
    fused, result = optimized(model, passes=["fuse_quantized_prelu"])
    assert "ABS" not in kinds(fused)
    assert_same_results(model, fused, result.tolerance)
