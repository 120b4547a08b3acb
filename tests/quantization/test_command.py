import json

import numpy as np
import pytest
from flatbuffers import Builder

from circle_rewrite import DType, UsageError, load, optimize_file, save
from circle_rewrite.formats import to_bytes
from circle_rewrite.formats.task_metadata import TASK_METADATA
from circle_rewrite.runtime import Micro
from tests.quantization.conftest import samples_for, snr
from tests.support.checks import optimized, run_command
from tests.support.graphs import model_of, signed
from tests.support.networks import convolution
from tests.targets import micro  # noqa: F401 - It skips without the wheel.

SHAPE = (1, 48, 48, 3)


def classifier():
    def compute(g, x):
        x = convolution(g, "Conv2D", x, 32, (3, 3), activation=1)
        x = convolution(g, "Conv2D", x, 16, (3, 3), stride_h=4, stride_w=4, activation=1)
        return g.FullyConnected(g.Reshape(x, [1, -1]), signed(10, 12 * 12 * 16) / 40)

    return model_of(compute, list(SHAPE))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(classifier(), "m.tflite")
    np.savez_compressed(
        "samples.npz", x=samples_for(classifier(), 12)[0][:, 0], labels=np.arange(12)
    )


def optimize(*flags):
    return run_command("optimize", "m.tflite", "-o", "out.tflite", *flags)


def test_from_a_float_file_to_firmware(tmp_path):
    flags = "--target cortex-m4 --quantize int8 --calibrate samples.npz --io-type int8 --verify"
    run = optimize(
        *flags.split(), "--max-ram", "48KB", "--c-array", "model.cc", "--report", "r.json"
    )
    assert run.exit_code == 0, run.output
    assert "the loss was measured" in run.stdout and "LiteRT and TFLite Micro" in run.stdout
    assert Micro().arena(to_bytes(load("out.tflite"))) < 56 * 1024
    assert "ARENA_SIZE" in (tmp_path / "model.h").read_text()
    (quality,) = json.loads((tmp_path / "r.json").read_text())["models"][0]["quantization"]
    (output,) = quality["outputs"]
    assert (
        quality["samples"] == 2 and output["snr_db"] > 20 and output["top1_agreement"] is not None
    )
    assert quality["worst_layers"] and "the layers that lose most" in run.stdout


def test_a_folder_of_images(tmp_path):
    image = pytest.importorskip("PIL.Image")
    (tmp_path / "photos").mkdir()
    for number, (mode, suffix) in enumerate([("RGB", "JPG"), ("RGBA", "png"), ("L", "png")] * 2):
        pixels = np.random.default_rng(number).integers(0, 256, (48, 48 + number, 3), np.uint8)
        image.fromarray(pixels).convert(mode).save(tmp_path / f"photos/{number}.{suffix}")
    flags = ["--quantize", "int8", "--calibrate", "photos", "--io-type", "int8"]
    assert "--pixel-range" in optimize(*flags).stderr
    assert optimize(*flags, "--pixel-range", "-1,1").exit_code == 0
    assert load("out.tflite").main.inputs[0].quantization.scale == pytest.approx(2 / 255, 0.1)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros((9, 5, 5, 3))}, "does not fit the input"),
        ({"x": np.full((9, *SHAPE), "a")}, "values do not fit"),
        ({"x": np.full((9, *SHAPE), np.nan)}, "sample 0 holds NaN"),
        ({"x": signed(2, *SHAPE)}, "2 samples are too few"),
        ({"x": np.ones((9, *SHAPE))}, "samples are all alike"),
    ],
)
def test_bad_samples_are_named(tmp_path, arrays, message):
    np.savez("bad.npz", **arrays)
    run = optimize("--quantize", "int8", "--calibrate", "bad.npz")
    assert run.exit_code == 2 and "bad.npz" in run.stderr and message in run.stderr
    assert not (tmp_path / "out.tflite").exists()


@pytest.mark.parametrize(
    "options",
    [{"quantize": "int8"}, {"quantize": "int4"}, {"calibrate": "samples.npz"}, {"min_snr": 9}],
)
def test_options_that_make_no_sense(options):
    with pytest.raises(UsageError):
        optimize_file("m.tflite", "out.tflite", **options)


@pytest.mark.parametrize(("mode", "share", "least"), [("weights", 0.3, 35), ("float16", 0.55, 60)])
def test_packed_weights_only_shrink_the_file(mode, share, least):
    result = optimize_file("m.tflite", "out.tflite", quantize=mode, verify=True)
    assert not result.failures and result.bytes_after < share * result.bytes_before
    assert snr(classifier(), load("out.tflite")) > least


def test_the_configuration_has_the_keys(tmp_path):
    (tmp_path / "circle-rewrite.toml").write_text(
        'quantize = "int8"\ncalibrate = "samples.npz"\nmin-snr = 200'
    )
    run = optimize()
    assert run.exit_code == 1 and "min_snr" in run.stderr


def test_check_suggests_it_where_it_is_the_cure():
    assert "--quantize" in run_command("check", "m.tflite", "--target", "ethos-u").stdout
    assert "--quantize" not in run_command("check", "m.tflite", "--target", "tflm").stdout


def metadata_with_input_range(low, high):
    b = Builder()

    def table(fields):
        b.StartObject(7)
        for number, offset in fields.items():
            b.PrependUOffsetTRelativeSlot(number, offset, 0)
        return b.EndObject()

    def vector_of(item):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(item)
        return b.EndVector()

    stats = table({n: b.CreateNumpyVector(np.float32([x])) for n, x in enumerate((high, low))})
    b.Finish(table({3: vector_of(table({2: vector_of(table({5: stats}))}))}), b"M001")
    return bytes(b.Output())


def test_the_range_in_the_metadata_follows_the_input():
    original = classifier()
    original.set_metadata(TASK_METADATA, metadata_with_input_range(-1, 1))
    model, result = optimized(original, quantize="int8", calibrate="samples.npz", io_type="uint8")
    stored = model.main.inputs[0].quantization.quantize(np.array([-1, 1]), DType.UINT8)
    assert bytes(model.find_metadata(TASK_METADATA).data) == metadata_with_input_range(*stored)
    assert not any("still describes" in note for note in result.notes)


def test_vela_takes_all_of_the_result_and_its_figures_are_shown():
    pytest.importorskip("ethosu")
    options = {"quantize": "int8", "calibrate": "samples.npz", "io_type": "int8"}
    notes = optimize_file("m.tflite", "out.tflite", target="ethos-u", **options).notes
    assert any("NPU cycles" in note and "-> 0 operators on the CPU" in note for note in notes)
