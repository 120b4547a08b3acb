"""Samples and labels as people have them."""

import zipfile

import numpy as np
import pytest
import soundfile
from PIL import Image

from circle_rewrite import DType, Quantization, UsageError
from circle_rewrite.evaluation.names import Purpose
from circle_rewrite.evaluation.samples import find_samples
from circle_rewrite.evaluation.scaling import PixelScaling
from circle_rewrite.evaluation.split import split_samples
from tests.support.graphs import model_of, signed

pytestmark = pytest.mark.usefixtures("here")
IMAGE = [1, 2, 2, 3]


def read(source, taken, purpose=Purpose.EVALUATION, **scaling):
    model = model_of(lambda g, x: g.Reshape(x, [-1]), taken)
    return find_samples(source, model, purpose, PixelScaling(**scaling))[0]


def numbers(samples):
    return np.stack([next(iter(call.values())) for call in samples])


@pytest.mark.parametrize(
    ("names", "calibrated", "evaluated"),
    [
        ("x_train y_train x_test y_test", 0, 2),
        ("test_images test_labels train_images train_labels", 2, 0),
        ("trainX trainY valX valY", 0, 2),
        ("x_train y_train", 0, 0),
        ("images labels calibration", 2, 0),
        ("arr_0 arr_1", 0, 0),
        ("features target", 0, 0),
    ],
)
def test_each_purpose_takes_its_own_split(names, calibrated, evaluated):
    arrays = [signed(5, 3), np.arange(5), signed(7, 3), np.arange(7) + 1]
    np.savez("s.npz", **dict(zip(names.split(), arrays, strict=False)))
    assert (numbers(read("s.npz", [1, 3], Purpose.CALIBRATION))[:, 0] == arrays[calibrated]).all()
    samples = read("s.npz", [1, 3])
    assert (numbers(samples)[:, 0] == arrays[evaluated]).all()
    assert (samples.labels == arrays[evaluated + 1]).all()


def test_a_key_picks_an_array_and_its_labels():
    np.savez("s.npz", x_train=signed(5, 3), y_train=np.ones(5), x_test=signed(5, 3), y_test=[0] * 5)
    assert read("s.npz:x_train", [1, 3]).labels.all()
    with pytest.raises(UsageError, match="no array 'x', only"):
        read("s.npz:x", [1, 3])


@pytest.mark.parametrize("other", [np.ones((5, 3), np.uint8), 100 * signed(5, 3)])
def test_unlike_arrays_are_not_pooled(other):
    np.savez("s.npz", images=signed(5, 3), raw=other)
    with pytest.raises(UsageError, match=r"not pooled: pick one, as in s\.npz:"):
        read("s.npz", [1, 3], Purpose.CALIBRATION)


def test_an_archive_of_many_arrays_is_opened_once(monkeypatch):
    np.savez("s.npz", *signed(300, 3))
    opened, real = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda file: opened.append(file) or real(file))
    assert (numbers(read("s.npz", [1, 3]))[:, 0] == signed(300, 3)).all() and len(opened) == 1


@pytest.mark.parametrize("taken", [[1, 4, 5, 1], [1, 1, 4, 5], [1, 4, 5], [1, 20]])
def test_grey_arrays_fit_with_or_without_their_channel(taken):
    np.save("s.npy", signed(3, 4, 5))
    assert (numbers(read("s.npy", taken)) == signed(3, 4, 5).reshape(3, *taken)).all()


PIXELS = np.arange(24).reshape(2, 2, 2, 3) * 11


@pytest.mark.parametrize(
    "stored",
    [*map(PIXELS.astype, (np.uint8, np.int64, np.float32)), (PIXELS * 257).astype(np.uint16),
     PIXELS / 127.5 - 1],
)  # fmt: skip
def test_the_pixel_range_applies_to_pixels_and_to_nothing_else(stored):
    np.save("s.npy", stored)
    found = numbers(read("s.npy", IMAGE, pixel_range=(-1, 1)))
    np.testing.assert_allclose(found[:, 0], PIXELS / 127.5 - 1, atol=1e-6)


def test_mean_and_std_go_by_channel_wherever_the_channels_are(here):
    mean, std = (100, 110, 120), (50, 60, 70)
    wanted = (PIXELS - mean) / std
    np.save("s.npy", PIXELS.astype(np.uint8))
    (here / "photos").mkdir()
    for number, pixels in enumerate(PIXELS.astype(np.uint8)):
        Image.fromarray(pixels).save(f"photos/{number}.png")
    for source in ("s.npy", "photos"):
        found = numbers(read(source, IMAGE, mean=mean, std=std))
        np.testing.assert_allclose(found[:, 0], wanted, atol=1e-6)
        planar = numbers(read(source, [1, 3, 2, 2], mean=mean, std=std))
        np.testing.assert_allclose(planar[:, 0], wanted.transpose(0, 3, 1, 2), atol=1e-6)


def test_pixels_for_a_quantized_input():
    np.save("s.npy", PIXELS.astype(np.uint8))
    taken = (IMAGE, DType.INT8, Quantization.of(1 / 255, -128))
    assert (numbers(read("s.npy", taken, pixel_range=(0, 1)))[:, 0] == PIXELS - 128).all()
    with pytest.raises(UsageError, match="give --pixel-range"):
        numbers(read("s.npy", taken))


@pytest.mark.parametrize(
    ("scaling", "message"),
    [({"mean": [0.485], "std": [0.229]}, "add --pixel-range 0,1"), ({"std": [0]}, "above 0")],
)
def test_scalings_that_cannot_be_meant(scaling, message):
    with pytest.raises(UsageError, match=message):
        PixelScaling(**scaling).check()


def test_a_16_bit_image_keeps_its_shades():
    Image.fromarray(np.array([[0, 257], [32896, 65535]], np.uint16)).save("deep.png")
    found = numbers(read("deep.png", IMAGE, pixel_range=(0, 255)))
    np.testing.assert_allclose(found[0, 0, :, :, 1], [[0, 1], [128, 255]], atol=1e-3)


def test_a_folder_for_each_class_below_one_for_each_split(here):
    for name in ("train/cat/a", "test/dog/b", "test/cat/c", "test/cat/._c", "test/.cache/d"):
        (here / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (3, 3)).save(f"set/{name}.png")
    samples = read("set", IMAGE, pixel_range=(0, 1))
    assert samples.labels.tolist() == ["cat", "dog"] and samples.names == ["cat/c.png", "dog/b.png"]


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_U8", "FLOAT"])
def test_clips_become_mono_windows(subtype):
    sound = signed(250, 2).clip(-3, 3) / 4
    soundfile.write("clip.wav", sound, 8000, subtype)
    wanted = np.pad(sound.mean(1), (0, 50)).reshape(3, 1, 100)
    np.testing.assert_allclose(numbers(read("clip.wav", [1, 100])), wanted, atol=0.01)
    pcm = numbers(read("clip.wav", ([1, 100], DType.INT16)))
    np.testing.assert_allclose(pcm / 32768, wanted, atol=0.01)
    assert numbers(read("clip.wav", [1, None])).shape == (1, 1, 250)


def test_clips_that_cannot_serve(here):
    soundfile.write("a.wav", np.zeros(8000), 8000)
    soundfile.write("b.wav", np.zeros(100), 16000)
    (here / "text").mkdir()
    (here / "text/c.wav").write_text("no sound")
    for source, taken, message in (
        ("a.wav", [1, 49, 10], "is no waveform"),
        ("a.wav", [1, 16000], "one second at 8000 Hz"),
        ("text", [1, 100], r"c\.wav: it cannot be read as sound"),
    ):
        with pytest.raises(UsageError, match=message):
            read(source, taken)
    (here / "text/c.wav").unlink()
    with pytest.raises(UsageError, match=r"a\.wav has 8000 Hz, b\.wav has 16000 Hz"):
        read(".", [1, 100])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("x,y,z,label\n1.5,2,1300,1\n-0.25,4,5,0\n0,1e1,7,1\n", "utf-8"),
        ("Class;Länge;b;c\r\n1;1,5;2;1.300\r\n0;-0,25;4;5\r\n\r\n1;0;10;7\r\n;;;\r\n", "cp1252"),
        ("a\tb\tc\ty\n1.5\t2\t1300\t1\n-0.25\t4\t5\t0\n0\t10\t7\t1", "utf-16"),
        ('Trial 4,,,\n,,,\na,b,c,label\n1.5,2,"1,300",1\n-.25, 4, 5, 0\n0,10,7,1\n', "utf-8-sig"),
        (",0,1,2,target\n0,1.5,2,1300,1.0\n1,-0.25,4,5,0.0\n2,0,10,7,1.0\n", "utf-8"),
        ("1.5,2,1300,1\n-0.25,4,5,0\n0,10,7,1\n", "utf-8"),
    ],
)
def test_a_table_however_it_was_saved(here, text, encoding):
    (here / "t.csv").write_bytes(text.encode(encoding))
    samples = read("t.csv", [1, 3])
    assert numbers(samples)[:, 0].tolist() == [[1.5, 2, 1300], [-0.25, 4, 5], [0, 10, 7]]
    assert samples.labels.tolist() == [1, 0, 1]


def test_the_label_column_by_its_text_or_its_name(here):
    (here / "t.csv").write_text("a,species,b\n1,oak,2\n3,elm,4\n")
    assert read("t.csv", [1, 2]).labels.tolist() == ["oak", "elm"]
    (here / "t.csv").write_text("a,kind,b\n1,0,2\n3,1,4\n")
    assert read("t.csv:kind", [1, 2]).labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n1,5,3\n", r"as in t\.csv:COLUMN"),
        ("a,b,label\n1,2,0\n3,,1\n4,5,1\n", "line 3: '' is not a number"),
        ("a,b,label\n1,2,0\n3,4,\n", "line 3 has no label"),
        ("a;b;label\n1,250;2;0\n3;4;1\n", "line 2: '1,250' may have a decimal comma"),
        ("a,b\n", "no row has the 2 numbers"),
    ],
)
def test_a_table_that_is_unclear_is_refused(here, text, message):
    (here / "t.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        read("t.csv", [1, 2])


def rows_of(samples):
    return {tuple(row.ravel()) for row in numbers(samples)}


def test_no_sample_is_in_two_parts_of_a_split():
    np.save("twice.npy", np.tile(signed(30, 3), (2, 1)))
    np.savez("data.npz", x=signed(90, 3), y=np.arange(90))
    np.save("some.npy", signed(90, 3)[:20])
    twice, data, some = (read(name, [1, 3]) for name in ("twice.npy", "data.npz", "some.npy"))
    for given, sizes in (
        ((twice, None), [20, 5, 5]),
        ((None, data), [30, 30, 30]),
        ((data, data), [30, 30, 30]),
        ((twice, data), [30, 45, 45]),
        ((some, data), [20, 35, 35]),
    ):
        parts = list(map(rows_of, split_samples(*given)))
        assert list(map(len, parts)) == sizes and len(set().union(*parts)) == sum(sizes)
    report = split_samples(None, data).report
    assert (numbers(report)[:, 0] == signed(90, 3)[report.labels]).all()


def test_samples_that_are_all_alike_are_refused():
    np.save("s.npy", np.ones((9, 3)))
    with pytest.raises(UsageError, match="9 samples are all alike"):
        split_samples(read("s.npy", [1, 3]), None)
