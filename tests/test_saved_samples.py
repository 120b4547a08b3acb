"""Data sets in the forms that scaling and unpacking leave them in."""

from pathlib import Path

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.evaluation.names import Purpose
from circle_rewrite.evaluation.samples import find_samples
from circle_rewrite.evaluation.scaling import PixelScaling
from tests.support import model_of

pytestmark = pytest.mark.usefixtures("here")
FRACTIONS = np.linspace(0, 1, 24, dtype=np.float32).reshape(2, 2, 2, 3)
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def read(source, scaling=(), purpose=Purpose.CALIBRATION):
    model = model_of(lambda g, x: g.Tanh(x), [1, 2, 2, 3])
    return find_samples(source, model, purpose, PixelScaling(*scaling))[0]


@pytest.mark.parametrize(
    ("scaling", "wanted"),
    [
        ([(-1, 1)], 2 * FRACTIONS - 1),
        ([(0, 255)], 255 * FRACTIONS),
        ([(-0.5, 0.5)], FRACTIONS - 0.5),
        ([(0, 1), MEAN, STD], (FRACTIONS - MEAN) / STD),
        ([(0, 1)], FRACTIONS),
    ],
)
def test_pixels_from_0_to_1_are_scaled_once(scaling, wanted):
    for stored in (FRACTIONS, wanted):
        np.save("s.npy", stored)
        found = np.concatenate(
            [array for call in read("s.npy", scaling) for array in call.values()]
        )
        np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("top", ["set", "set/unpacked"])
@pytest.mark.parametrize("beside", ["__MACOSX/train/._a.npy", "docs/a.txt", "lists/a.csv"])
def test_splits_stay_apart_whatever_lies_beside_them(top, beside):
    for name in ("train/cat/a.npy", "train/dog/b.npy", "test/cat/c.npy", "test/dog/d.npy"):
        (path := Path(top, name)).parent.mkdir(parents=True)
        np.save(path, FRACTIONS[0])
    (other := Path(top, beside)).parent.mkdir(parents=True)
    other.touch()
    assert read("set").names == ["a", "b"]
    tested = read("set", purpose=Purpose.EVALUATION)
    assert (tested.names, tested.labels.tolist()) == (["c", "d"], ["cat", "dog"])


@pytest.mark.parametrize("scaling", [[(-1, 1)], [(0, 1), MEAN, STD]])
def test_a_camera_model_gets_pixels_where_its_original_gets_scaled_ones(scaling):
    given = dict(zip(("pixel_range", "mean", "std"), scaling, strict=False))
    original = model_of(lambda g, x: g.Tanh(x), [1, 2, 2, 3])
    camera = original.clone()
    cr.optimize(camera, camera=(2, 2, 3), **given)
    np.save("s.npy", pixels := np.uint8(FRACTIONS * 255))
    (samples,) = find_samples("s.npy", camera, Purpose.CALIBRATION, PixelScaling(*scaling))
    np.testing.assert_array_equal([a[0] for call in samples for a in call.values()], pixels)
    for pair in ((original, camera), (camera, original)):
        assert cr.evaluate(*pair, data="s.npy", **given).outputs[0].snr_db > 80
