"""`--camera`, against the original fed by an app that is written out here."""

from pathlib import Path

import numpy as np
import pytest
from flatbuffers import Builder

import circle_rewrite as cr
from circle_rewrite import DType, Padding
from circle_rewrite.formats.task_metadata import TASK_METADATA, normalization_of
from circle_rewrite.runtime import Micro
from tests.support import GraphBuilder, kinds, model_of, optimized, run, run_command, signed
from tests.support.int8 import Q, layer

MEAN, STD = np.array([114.75, 102, 89.25]), np.array([71.4, 66.3, 63.75])
BY_CHANNEL = {"mean": tuple(MEAN), "std": tuple(STD)}
SCALINGS = [
    (BY_CHANNEL, MEAN, STD),
    ({"pixel_range": (-1, 1)}, 127.5, 127.5),
    ({"pixel_range": (0, 1)}, 0, 255),
    ({"pixel_range": (0, 1), "mean": (0.4,), "std": (0.25,)}, 102, 63.75),
    ({"pixel_range": (1, 0)}, 255, -255),
]


def stretched(pixels, size):
    """Along the first axis."""
    places = (np.arange(size) + 0.5) * len(pixels) / size - 0.5
    return np.apply_along_axis(lambda v: np.interp(places, np.arange(len(v)), v), 0, pixels)


def by_app(frame, shape, mean, std):
    height, width, channels = shape
    image = stretched(stretched(frame, height).swapaxes(0, 1), width).swapaxes(0, 1)
    if channels < image.shape[2]:
        image = 0.299 * image[..., :1] + 0.587 * image[..., 1:2] + 0.114 * image[..., 2:]
    return np.float32((np.broadcast_to(image, shape) - mean) / std)[None]


def photo(shape, seed=0):
    y, x, c = np.indices(shape)
    waves = np.sin(y * 0.5 + seed + c) * np.cos(x * 0.4 + 2 * c)
    return np.uint8(np.rint(127.5 + 127.5 * waves))


def network(shape, scales=None, padding=Padding.SAME, planar=False, first="Conv2D", pad=False):
    g, channels = GraphBuilder(), shape[2]
    sizes = [1, channels, *shape[:2]] if planar else [1, *shape]
    x = g.input(sizes, DType.INT8 if scales else DType.FLOAT32, scales)
    x = g.Transpose(x, [0, 2, 3, 1]) if planar else x
    x = g.Pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]) if pad else x
    weights = (4, 3, 3, channels) if first == "Conv2D" else (1, 3, 3, 2 * channels)
    if first == "FullyConnected":
        x = g.Reshape(x, [1, -1])
        weights, options = (16, x.shape[1]), {}
    else:
        options = {"padding": padding}
    if scales:
        return g.model(layer(g, first, x, weights, **options))
    return g.model(getattr(g, first)(x, signed(*weights), **options))


def covering(mean, std):
    ends = (np.array([[0], [255]]) - mean) / std
    scale = np.ptp(ends) / 255
    return Q(scale, round(-128 - ends.min() / scale))


@pytest.mark.parametrize("seed", range(40))
def test_random_cameras(seed, here):
    rng = np.random.default_rng(seed)
    options, mean, std = SCALINGS[seed % 5]
    shape = (*rng.integers(5, 12, 2).tolist(), 3 if seed % 5 == 0 else int(rng.choice([1, 3])))
    size = rng.integers(4, 30, 2).tolist() if rng.integers(3) else shape[:2]
    camera = *size, shape[2] if rng.integers(3) else 4 - shape[2]
    scales, planar = covering(mean, std) if seed % 4 else None, not rng.integers(4)
    first = rng.choice(["Conv2D", "Conv2D", "DepthwiseConv2D", "FullyConnected"])
    original = network(shape, scales, Padding(rng.integers(2)), planar, first, not rng.integers(4))
    cr.save(original, "in.tflite")
    target = "tflm" if seed % 3 == 0 else None
    result = cr.optimize_file(
        "in.tflite", "out.tflite", camera=camera, target=target, verify=seed % 2 == 1, **options
    )
    assert not result.failures and (seed % 2 == 0 or result.verification.passed)
    model, frame = cr.load("out.tflite"), photo(camera, seed)
    fed = by_app(frame, shape, mean, std).transpose((0, 3, 1, 2) if planar else range(4))
    (wanted,) = run(original, scales.quantize(fed, DType.INT8) if scales else fed.copy())
    (got,) = Micro().outputs(model, [[frame[None]]])[0] if target else run(model, frame[None])
    assert np.ptp(wanted.astype(float)) > (20 if scales else 1)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=2 if scales else 1e-4 * np.ptp(wanted))
    assert not scales or all(not v.dtype.is_float for v in model.main.values())


@pytest.mark.parametrize(
    ("scaling", "is_integer", "padding", "added"),
    [
        (0, False, Padding.VALID, ["DEQUANTIZE"]),
        (0, False, Padding.SAME, ["DEQUANTIZE", "ADD"]),
        (2, False, Padding.SAME, ["DEQUANTIZE"]),
        (0, True, Padding.VALID, ["QUANTIZE"]),
        (0, True, Padding.SAME, ["QUANTIZE", "DEPTHWISE_CONV_2D"]),
        (4, True, Padding.SAME, ["QUANTIZE"]),
    ],
)
def test_normalization_folds_where_the_padding_allows(scaling, is_integer, padding, added):
    options, mean, std = SCALINGS[scaling]
    original = network((8, 8, 3), covering(mean, std) if is_integer else None, padding)
    assert kinds(optimized(original, camera=(8, 8, 3), **options)[0]) == [*added, "CONV_2D"]


def test_pixels_that_are_the_integers_already_keep_every_bit():
    original, frame = network((8, 8, 3), Q(1 / 255, -128)), photo((8, 8, 3))[None]
    model, _ = optimized(original, camera=(8, 8, 3), pixel_range=(0, 1))
    np.testing.assert_array_equal(run(model, frame), run(original, np.int8(frame - 128.0)))


@pytest.mark.parametrize(
    ("dtype", "scales"),
    [(DType.UINT8, Q(0.02, 100)), (DType.INT16, Q(1e-4)), (DType.INT8, Q(0.01, -20))],
)
@pytest.mark.parametrize("takes_floats", [False, True])
def test_other_types_and_a_narrow_range(dtype, scales, takes_floats, here):
    def compute(g, x):
        x = g.Quantize(x, dtype=dtype, quantization=scales) if takes_floats else x
        return g.Dequantize(g.Transpose(x, [0, 2, 1, 3]))

    shape = [None, 6, 6, 3]
    cr.save(model_of(compute, shape if takes_floats else (shape, dtype, scales)), "in.tflite")
    result = cr.optimize_file("in.tflite", "o.tflite", camera=(6, 6, 3), verify=True, **BY_CHANNEL)
    assert result.verification.passed
    assert any("levels clip" in note for note in result.notes) == (dtype is DType.INT8)
    frames = np.stack([photo((6, 6, 3), seed) for seed in range(2)])
    wanted = scales.dequantize(scales.quantize((frames - MEAN) / STD, dtype)).swapaxes(1, 2)
    np.testing.assert_allclose(run("o.tflite", frames)[0], wanted, atol=scales.scale * 1.01)


@pytest.mark.parametrize("shape", [[1, 6, 8], [1, 48], [6, 8, 1], [None, 6, 8]])
def test_inputs_without_all_four_axes(shape):
    model, _ = optimized(model_of(lambda g, x: g.Neg(x), shape), camera=(6, 8, 1), std=(2,))
    frame = photo((1, 6, 8))[..., None]
    np.testing.assert_allclose(run(model, frame)[0].ravel(), frame.ravel() / -2)


@pytest.mark.parametrize("samples", ["frames", "pixels", "numbers", "grey"])
def test_with_quantize_and_any_samples(samples, here):
    original, camera = network((8, 8, 3)), (16, 24, 3)
    cr.save(original, "in.tflite")
    sizes = {"frames": camera, "grey": (8, 8, 1)}.get(samples, (8, 8, 3))
    images = np.stack([photo(sizes, seed) for seed in range(24)])
    images = np.float32((images - MEAN) / STD) if samples == "numbers" else images
    np.save("x.npy", images[..., 0] if samples == "grey" else images)
    options = {"quantize": "int8", "calibrate": "x.npy", "io_type": "int8", "target": "tflm"}
    result = cr.optimize_file("in.tflite", "o.tflite", camera=camera, **options, **BY_CHANNEL)
    assert not result.failures
    model, frame = cr.load("o.tflite"), np.broadcast_to(photo(sizes, 3), (*sizes[:2], 3))
    frame = frame.repeat(16 // sizes[0], 0).repeat(24 // sizes[1], 1)
    assert not any(value.dtype.is_float for value in model.main.values())
    got = model.main.outputs[0].quantization.dequantize(run(model, frame[None])[0])
    (wanted,) = run(original, by_app(frame, (8, 8, 3), MEAN, STD))
    np.testing.assert_allclose(got, wanted, atol=0.02 * np.ptp(wanted))


def test_compiled(here):
    cr.save(network((8, 8, 1), Q(0.01, 3)), "in.tflite")
    np.save("x.npy", photo((12, 20, 3))[None])
    flags = "--camera 12,20,3 --pixel-range -1,1 --verify-data x.npy --strict"
    done = run_command("compile", "in.tflite", "-o", "net.c", *flags.split())
    assert done.exit_code == 0 and "over 9 frames" in done.stdout, done.output
    assert Path("net.h").exists()


@pytest.mark.parametrize("camera", [(24, 32, 3), (12, 20, 3), (8, 27, 3)])
def test_a_target_without_a_kernel_that_shrinks(camera):
    scales = Q(1 / 255, -128)
    original, frame = network((8, 8, 3), scales), photo(camera)
    model, result = optimized(original, camera=camera, pixel_range=(0, 1), target="ethos-u")
    assert "shrink_by_phases" in {rewrite.rule for rewrite in result.rewrites}
    assert not result.blockers
    fed = scales.quantize(by_app(frame, (8, 8, 3), 0, 255), DType.INT8)
    np.testing.assert_allclose(run(model, frame[None]), run(original, fed), atol=2)


def test_verification_sees_a_wrong_front(here, monkeypatch):
    monkeypatch.setattr("circle_rewrite.edits.camera.front._WHOLE_LUMA", np.array([[21, 108, 55]]))
    cr.save(network((8, 8, 1), Q(0.01, 3)), "in.tflite")
    options = {"camera": (16, 16, 3), "pixel_range": (-1, 1), "verify": True}
    assert cr.optimize_file("in.tflite", "o.tflite", **options).verification.failed
    assert not Path("o.tflite").exists()


def image_metadata(mean, std):
    """Returns its bytes, in which no other number is like those that describe the image."""
    b = Builder()

    def table(offsets=(), numbers=()):
        b.StartObject(7)
        for field, offset in dict(offsets).items():
            b.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, (prepend, number) in dict(numbers).items():
            prepend(field, number, 0)
        return b.EndObject()

    def vector_of(item):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(item)
        return b.EndVector()

    def pair(*vectors):
        return table({n: b.CreateNumpyVector(np.float32(v)) for n, v in enumerate(vectors)})

    size = table(numbers=dict.fromkeys((0, 1), (b.PrependUint32Slot, 8)))
    image = table({1: size}, {0: (b.PrependInt8Slot, 1)})
    content = table({1: image}, {0: (b.PrependUint8Slot, 2)})
    unit = table({1: pair(mean, std)}, {0: (b.PrependUint8Slot, 1)})
    tensor = table({3: content, 4: vector_of(unit), 5: pair([2.75], [-1.75])})
    b.Finish(table({3: vector_of(table({2: vector_of(tensor)}))}), b"M001")
    return bytes(b.Output())


def test_the_metadata_gives_the_normalization_and_follows():
    original, frame = network((8, 8, 3)), photo((77, 99, 1))
    original.set_metadata(TASK_METADATA, image_metadata(MEAN, STD))
    model, result = optimized(original, camera=(77, 99, 1))
    wanted = run(original, by_app(frame, (8, 8, 3), MEAN, STD))
    np.testing.assert_allclose(run(model, frame[None]), wanted, atol=1e-3)
    assert normalization_of(model, 0) == ([0], [1]) and "describes" not in str(result.notes)
    data = bytes(model.find_metadata(TASK_METADATA).data)
    assert np.uint32([77, 99]).tobytes() in data and np.float32(255).tobytes() in data
    assert np.float32(2.75).tobytes() not in data


@pytest.mark.parametrize(
    ("inputs", "flags", "because"),
    [
        ([[1, 8, 8, 3]], "--camera 8,8,3", "needs --pixel-range"),
        ([([1, 8, 8, 3], DType.INT8, Q(0.5))], "--camera 8,8,3", "from -64 to 63.5"),
        ([([1, 8, 8, 3], DType.INT8, Q(1))], "--camera 8,8,3 --pixel-range 0,1", "2 of 256"),
        ([[1, 8, 8, 3]], "--camera 8,8 --std 2", "a height, a width and channels"),
        ([[1, 8, 8, 3]], "--camera 8,8,4 --std 2", "camera's 4"),
        ([[1, 8, 8, 1]], "--camera 8,8,3 --std 2,2,2", "for 3 channels"),
        ([[1, 10]], "--camera 8,8,3 --std 2", "no input is an image"),
        ([[1, None, None, 3]], "--camera 8,8,3 --std 2", "--input-shape"),
        ([[1, 8, 8, 3]] * 2, "--camera 8,8,3 --std 2", "several inputs are images"),
    ],
)
def test_what_is_not_clear_is_refused(inputs, flags, because, here):
    cr.save(model_of(lambda g, *xs: [g.Reshape(x, [-1]) for x in xs], *inputs), "in.tflite")
    done = run_command("optimize", "in.tflite", "-o", "o.tflite", *flags.split())
    assert done.exit_code == 2 and because in done.stderr, done.output
