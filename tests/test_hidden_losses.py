"""Losses that a plain figure hides, and labelled data that is easily misread."""

from pathlib import Path

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.evaluation.names import Purpose
from circle_rewrite.evaluation.samples import find_samples
from tests.support import model_of, run, signed

pytestmark = pytest.mark.usefixtures("here")
X = signed(240, 8)


def before_and_after(compute, **options):
    model = model_of(compute, [1, 8])
    lossy = model.clone()
    np.save("x.npy", X)
    assert not cr.optimize(lossy, **options).failures
    fresh = signed(40, 8, seed=5)
    return (np.array([run(each, x[None])[0] for x in fresh]) for each in (model, lossy))


def test_offsets_between_outputs_are_no_signal():
    def compute(g, x):
        return g.FullyConnected(x, signed(4, 8) * 0.003, [10.0, 14, 8, 12])

    wanted, got = before_and_after(compute, quantize="int8", calibrate="x.npy")
    assert ((wanted - got) ** 2).mean() < wanted.var(0).mean() / 10


def test_truth_values_that_mostly_agree_by_chance():
    def compute(g, x):
        scores = g.FullyConnected(g.Tanh(x), signed(16, 8) * 0.003, np.full(16, 10.0))
        return g.Greater(scores, np.float32(10.008))

    wanted, got = before_and_after(compute, quantize="int8", calibrate="x.npy")
    assert (wanted != got).sum() < 0.75 * wanted.sum()


def test_weights_too_small_for_float16():
    def compute(g, x):
        return g.FullyConnected(x, signed(20, 8) * 1e-9)

    wanted, got = before_and_after(compute, quantize="float16")
    np.testing.assert_allclose(got * 1e9, wanted * 1e9, atol=0.02)


def test_a_constant_output_that_moved():
    np.save("x.npy", X[:8])
    pair = [model_of(lambda g, x, n=n: g.Add(g.Mul(x, 0.0), n), [1, 8]) for n in (1.0, 3.0)]
    assert str(cr.evaluate(*pair, data="x.npy").outputs[0]) == "constant, but off by 2"


def test_a_regression_to_whole_numbers_beside_an_array_of_objects():
    model = model_of(lambda g, x: g.FullyConnected(x, signed(1, 8) * 9), [1, 8])
    np.savez("d.npz", x=X, y=np.rint(9 * X @ signed(1, 8).T), about=np.array({"unit": "years"}))
    (quality,) = cr.optimize(model, quantize="int8", data="d.npz").quality
    assert quality.outputs[0].snr_db > 25
    assert not quality.evaluation.scores


def table(text):
    Path("t.csv").write_text(text)
    return find_samples("t.csv", model_of(lambda g, x: g.Tanh(x), [1, 3]), Purpose.EVALUATION)[0]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("x,y,z,activity\n1,2,3,walk\n4,5,6,run", ["walk", "run"]),
        ("x,y,z,gesture\n1,2,3,1\n4,5,6,1", [1, 1]),
        ("x,y,speed,activity\n1,2,3,walk\n4,5,6,run", ["walk", "run"]),
        ("timestamp,x,y,z,activity\n8,1,2,3,walk\n9,4,5,6,run", ["walk", "run"]),
        ("timestamp,x,y,z\n8,1,2,3\n9,4,5,6", None),
        ("x1,x2,x3,y\n1,2,3,0\n4,5,6,1", [0, 1]),
    ],
)
def test_y_is_an_axis_or_the_label(text, labels):
    samples = table(text)
    assert [a.tolist() for call in samples for a in call.values()] == [[[1, 2, 3]], [[4, 5, 6]]]
    assert labels == (None if samples.labels is None else samples.labels.tolist())


def test_a_label_does_not_stand_in_for_a_missing_feature():
    with pytest.raises(cr.Error, match="2 columns of numbers"):
        table("a,b,label\n1,2,0\n3,4,1")
