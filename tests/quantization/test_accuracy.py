import json

import numpy as np
import pytest

from circle_rewrite import UsageError, evaluate, load, optimize_file, save
from circle_rewrite.quantization.judge import Judge
from circle_rewrite.quantization.request import Quantizing
from tests.support.checks import run_command
from tests.support.graphs import model_of, signed

X = signed(900, 5)


def classifier():
    """The fifth input only widens the range, so that 8 bits cost a few points."""

    def compute(g, x):
        mixed = g.Tanh(g.FullyConnected(x, np.eye(4, 5) / 8))
        wide = g.Add(mixed, g.Mul(g.Slice(x, [0, 4], [1, 1]), 1.5))
        return g.Softmax(g.FullyConnected(wide, 30 * (np.eye(4) - 0.25)))

    return model_of(compute, [1, 5])


@pytest.fixture(autouse=True)
def files(here):
    save(classifier(), "m.tflite")
    np.savez("data.npz", x=X, y=X[:, :4].argmax(1))


def optimize(flags):
    return run_command("optimize", "m.tflite", "-o", "out.tflite", *flags.split())


def test_the_figures_are_those_of_the_written_file_on_the_reporting_samples(here):
    done = optimize("--quantize int8 --data data.npz --io-type int8 --report r.json --verify")
    assert done.exit_code == 0 and "accuracy on " in done.stdout and "passed" not in done.stdout
    (quality,) = json.loads((here / "r.json").read_text())["models"][0]["quantization"]
    (split,) = Judge(classifier(), Quantizing(quantize="int8", data="data.npz"), None).splits
    np.savez("held.npz", x=X[split.report.numbers], y=split.report.labels)
    again = evaluate("m.tflite", "out.tflite", data="held.npz")
    assert (quality["samples"], quality["accuracy"]) == (again.samples, again.accuracy)
    assert quality["outputs"][0]["snr_db"] == pytest.approx(again.outputs[0].snr_db)


def test_a_budget_of_accuracy_holds_on_fresh_samples():
    fresh = signed(2000, 5, seed=1)
    np.savez("fresh.npz", x=fresh, y=fresh[:, :4].argmax(1))
    losses = []
    for budget in (50, 1):
        assert (
            optimize(f"--quantize int8 --data data.npz --max-accuracy-loss {budget}").exit_code == 0
        )
        losses.append(-100 * evaluate("m.tflite", "out.tflite", data="fresh.npz").change.value)
    assert losses[0] > 2 and losses[1] <= 1


def test_a_metric_is_a_budget_too():
    def margin(outputs, labels):
        return outputs[np.arange(len(labels)), labels].mean()

    options = {"quantize": "int8", "data": "data.npz", "metric": margin, "max_accuracy_loss": 0.2}
    result = optimize_file("m.tflite", "out.tflite", **options)
    found = result.quality[0].evaluation
    assert not result.failures and found.metric == "margin" and found.change.value > -0.002


def test_data_without_quantization_is_all_measured():
    done = optimize("--data data.npz")
    assert done.exit_code == 0 and "accuracy on 900 " in done.stdout and load("out.tflite")


@pytest.mark.parametrize("flags", ["", "--quantize int8", "--quantize float16"])
def test_wrong_samples_write_nothing(here, flags):
    np.savez("data.npz", x=X[:200], y=np.arange(200) % 4)
    done = optimize(f"--data data.npz {flags}")
    assert done.exit_code == 1 and "no better than chance" in done.stderr
    assert not (here / "out.tflite").exists()


def test_a_budget_needs_labels():
    np.save("plain.npy", X[:20])
    for options, message in (
        ({"calibrate": "plain.npy"}, "--data"),
        ({"data": "plain.npy"}, "labels"),
    ):
        with pytest.raises(UsageError, match=message):
            optimize_file("m.tflite", "out.tflite", quantize="int8", max_accuracy_loss=1, **options)


def test_a_result_over_the_budget_on_the_reporting_samples_gives_way():
    (split,) = Judge(classifier(), Quantizing(quantize="int8", data="data.npz"), None).splits
    x, easy = X.copy(), list(split.choice.numbers)
    x[easy, x[easy, :4].argmax(1)] += 1
    np.savez("data.npz", x=x, y=x[:, :4].argmax(1))
    options = {"quantize": "int8", "data": "data.npz", "max_accuracy_loss": 1}
    result = optimize_file("m.tflite", "out.tflite", **options)
    (standing,) = result.budgets
    assert not result.failures and standing.holds and standing.reached <= 1
    assert any("gave way" in note for note in result.notes)


def test_the_accuracy_before_a_camera_is_the_originals(here):
    save(model_of(lambda g, x: g.Mean(x, [1, 2]), [1, 4, 4, 3]), "m.tflite")
    images = np.random.default_rng(0).integers(256, size=(60, 4, 4, 3), dtype=np.uint8)
    np.savez("data.npz", x=images, y=images.mean((1, 2)).argmax(1))
    options = {"data": "data.npz", "pixel_range": (0, 1)}
    result = optimize_file("m.tflite", "out.tflite", camera=(2, 2, 3), **options)
    assert result.quality[0].evaluation.accuracy[0] == 1
    result = optimize_file("m.tflite", "grey.tflite", camera=(4, 4, 1), **options)
    before, after = result.quality[0].evaluation.accuracy
    assert before == 1 and after < 0.5 and result.failures and not (here / "grey.tflite").exists()
