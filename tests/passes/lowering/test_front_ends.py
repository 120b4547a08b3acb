"""The DCT of an MFCC, and convolutions and pools of volumes."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

from circle_rewrite import Activation, DType, ModelError, Padding, optimize_file, save
from tests.support import (
    check_refused,
    custom,
    half,
    kinds,
    model_of,
    optimized,
    run_command,
    signed,
)
from tests.support.int8 import Q, random_int8
from tests.targets.micro import check_lowered, on_micro, random_inputs


def on_tflm(rule, original, *inputs):
    """For an original that LiteRT has no kernels for."""
    model, result = optimized(original, target="tflm")
    assert not result.failures and rule in {rewrite.rule for rewrite in result.rewrites}
    return model, on_micro([(model, inputs)])[0]


def first_bins(g, z, count):
    options = flexbuffers.Dumps({"begin_mask": 7, "end_mask": 3, "T": 8, "Index": 3})
    bounds = map(g.constant, ([0, 0, 0], [0, 0, count], [1, 1, 1]))
    return custom(g, "FlexStridedSlice", z, *bounds, shape=[*z.shape[:2], count], options=options)


def twiddled(g, x, factors=None):
    """tf.signal.dct, but for its last step."""
    batch, frames, size = x.shape
    padded = g.Reshape(g.Pad(x, [(0, 0), (0, 0), (0, size)]), [batch, frames, 1, 2 * size])
    z = g.Reshape(g.Rfft2D(padded, [1, 2 * size]), [batch, frames, size + 1])
    factors = 2 * np.exp(-0.5j * np.pi * np.arange(size) / size) if factors is None else factors
    return g.Mul(first_bins(g, z, size), g.constant(factors, DType.COMPLEX64))


@pytest.mark.parametrize("shape", [[1, 7, 20], [2, 3, 13], [1, 1, 4]])
def test_a_dct_is_one_dense_layer(shape):
    x, size = signed(*shape), shape[-1]
    original = model_of(lambda g, x: g.Real(twiddled(g, x)), shape)
    model, (got,) = on_tflm("spectrum_by_matrices", original, x)
    cosines = 2 * np.cos(np.pi * np.outer(np.arange(size) + 0.5, np.arange(size)) / size)
    np.testing.assert_allclose(got, x @ cosines, atol=1e-4)
    (dense,) = (node for node in model.main if node.kind != "RESHAPE")
    assert dense.filter.shape == (size, size)


def test_every_part_of_a_shared_spectrum():
    def compute(g, x):
        z = twiddled(g, x)
        return g.Real(z), g.Imag(z), g.ComplexAbs(z)

    x = signed(1, 3, 8)
    _, got = on_tflm("spectrum_by_matrices", model_of(compute, [1, 3, 8]), x)
    z = np.fft.rfft(x, 16)[..., :8] * 2 * np.exp(-0.5j * np.pi * np.arange(8) / 8)
    np.testing.assert_allclose(got, [z.real, z.imag, abs(z)], atol=1e-4)


def test_a_spectrum_whose_frames_are_moved():
    def compute(g, x):
        return g.Imag(g.Gather(g.Rfft2D(x, [1, 8]), [2, 0, 0], axis=0))

    x = signed(3, 1, 8)
    _, (got,) = on_tflm("spectrum_by_matrices", model_of(compute, [3, 1, 8]), x)
    np.testing.assert_allclose(got, np.fft.rfft(x).imag[[2, 0, 0]], atol=1e-4)


def test_factors_that_differ_between_frames_stay():
    original = model_of(lambda g, x: g.Real(twiddled(g, x, 1j * signed(3, 8))), [1, 3, 8])
    check_refused("spectrum_by_matrices", original, "frames differently", target="tflm")


def volume_options(rng):
    return {
        "padding": Padding(rng.integers(2)),
        "activation": Activation(rng.integers(4)),
        **{f"stride_{axis}": int(rng.integers(1, 3)) for axis in "dhw"},
    }


@pytest.mark.parametrize("seed", range(16))
def test_random_convolutions_of_volumes(seed):
    rng = np.random.default_rng(seed)
    taps, options = rng.integers(1, 4, 3).tolist(), volume_options(rng)
    options |= {f"dilation_{axis}_factor": int(rng.integers(1, 3)) for axis in "dhw"}
    if seed % 4 == 0:
        taps[1:], options["stride_h"], options["stride_w"] = [1, 1], 1, 1

    def compute(g, x):
        weights = signed(*taps, x.shape[4], 3)
        weights = half(g, weights) if seed % 5 == 0 else weights
        return g.Conv3D(x, weights, signed(3) if seed % 2 else None, **options)

    original = model_of(compute, rng.integers([1, 5, 5, 5, 1], [3, 8, 8, 8, 4]).tolist())
    model, result = check_lowered(original, random_inputs(original))
    assert "convolve_stacked_planes" in {rewrite.rule for rewrite in result.rewrites}
    assert kinds(model).count("CONV_2D") <= 1


@pytest.mark.parametrize("seed", range(8))
def test_random_transposed_convolutions_of_volumes(seed):
    rng = np.random.default_rng(seed)
    taps, sizes, options = rng.integers(1, 4, 3), rng.integers(2, 5, 3), volume_options(rng)
    strides = np.array([options[f"stride_{axis}"] for axis in "dhw"])
    result = sizes * strides if options["padding"] == Padding.SAME else (sizes - 1) * strides + taps

    def compute(g, x):
        return g.Conv3DTranspose([2, *result, 3], signed(*taps, 3, 2), x, signed(3), **options)

    original = model_of(compute, [2, *sizes.tolist(), 2])
    _, done = check_lowered(original, random_inputs(original))
    assert "spread_stacked_planes" in {rewrite.rule for rewrite in done.rewrites}


def test_a_dynamic_batch_of_volumes_is_quantized(here):
    def compute(g, x):
        return g.Reshape(g.Relu(g.Conv3D(x, signed(3, 3, 3, 2, 4))), [-1, 4 * 5 * 5 * 4])

    save(model_of(compute, [None, 4, 5, 5, 2]), "in.tflite")
    np.save("x.npy", signed(32, 4, 5, 5, 2))
    options = {"quantize": "int8", "calibrate": "x.npy", "io_type": "int8", "target": "tflm"}
    result = optimize_file("in.tflite", "out.tflite", **options)
    assert not result.failures and "DEQUANTIZE" not in result.operators_after


def test_another_size_of_a_volume():
    weights, sizes = signed(2, 2, 2, 2, 2), {"input_0": [1, 5, 4, 6, 2]}
    plain = model_of(lambda g, x: g.Conv3D(x, weights), [1, 3, 3, 3, 2])
    assert optimized(plain, input_shapes=sizes)[0].main.outputs[0].shape == (1, 5, 4, 6, 2)
    stated = model_of(lambda g, x: g.Conv3DTranspose(x.shape, weights, x), [1, 3, 3, 3, 2])
    with pytest.raises(ModelError, match="does not follow from the input"):
        optimized(stated, input_shapes=sizes)


def test_computed_weights_of_a_volume_stay():
    original = model_of(lambda g, x, w: g.Conv3D(x, w), [1, 3, 3, 3, 2], [2, 2, 2, 2, 2])
    check_refused("convolve_stacked_planes", original, "not a constant", target="tflm")


def pooled_by_loops(x, window, strides, padding, reduce):
    spans = []
    for size, span, stride in zip(x.shape[1:4], window, strides, strict=True):
        count = -(-size // stride) if padding == "SAME" else (size - span) // stride + 1
        before = max((count - 1) * stride + span - size, 0) // 2
        starts = np.arange(count) * stride - before
        spans.append([slice(max(start, 0), start + span) for start in starts])
    cells = [reduce(x[:, d, h, w], (1, 2, 3)) for d, h, w in product(*spans)]
    return np.stack(cells, 1).reshape(len(x), *map(len, spans), -1)


def pool_model(name, x, result, **attributes):
    def compute(g, x):
        return custom(g, name, x, shape=result.shape, options=flexbuffers.Dumps(attributes))

    is_float = x.dtype == np.float32
    return model_of(compute, list(x.shape) if is_float else (x.shape, DType.INT8, Q(0.1, 3)))


@pytest.mark.parametrize("seed", range(12))
def test_random_pools_of_volumes(seed):
    rng = np.random.default_rng(seed)
    window, strides = rng.integers(1, 4, (2, 3)).tolist()
    name, padding = ("FlexMaxPool3D", "FlexAvgPool3D", "MaxPool3D")[seed % 3], "VALID"
    padding = "SAME" if seed % 2 else padding
    x = (random_int8 if name == "MaxPool3D" else signed)(2, 5, 6, 7, 3)
    wanted = pooled_by_loops(x, window, strides, padding, np.max if "Max" in name else np.mean)
    attributes = {"ksize": [1, *window, 1], "strides": [1, *strides, 1], "padding": padding}
    _, (got,) = on_tflm("pool_planes_then_depth", pool_model(name, x, wanted, **attributes), x)
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_pool_with_channels_first_stays():
    x, ones = signed(1, 2, 2, 2, 2), [1] * 5
    attributes = {"ksize": ones, "strides": ones, "padding": "SAME", "data_format": "NCDHW"}
    original = pool_model("FlexMaxPool3D", x, x, **attributes)
    check_refused("pool_planes_then_depth", original, "not NDHWC", target="tflm")


@pytest.mark.parametrize(("batch", "is_cured"), [(4, True), (4, False), (1, False)])
def test_a_stored_batch_that_blocks_the_target_is_named(here, batch, is_cured):
    def compute(g, x):
        y = g.Mean(x, [1, 2], quantization=x.quantization)
        return y if is_cured else custom(g, "Mystery", y)

    save(model_of(compute, ([batch, 6, 6, 8], DType.INT8, Q(0.1, 3))), "in.tflite")
    Path("npu.toml").write_text('extends = "ethos-u"\npasses = []\nfalls_back = false')
    for command in (["optimize", "-o", "out.tflite"], ["check"]):
        done = run_command(*command, "in.tflite", "--target", "npu.toml")
        assert done.exit_code == 1 and ("--batch 1" in done.output) == is_cured, done.output


def test_a_stored_batch_that_misses_the_budget_is_named():
    original = model_of(lambda g, x: g.Softmax(x), [8, 1000])
    assert "--batch 1" in optimized(original, max_ram="16KB")[1].failures[-1]
    assert "--batch 1" not in optimized(original, max_ram="2KB")[1].failures[-1]
