import json

import numpy as np
import pytest

from circle_rewrite import DType, Quantization, UsageError, evaluate, save
from circle_rewrite.evaluation import intervals
from circle_rewrite.evaluation.parts import unlike_parts
from tests.support.checks import run_command
from tests.support.graphs import model_of, signed
from tests.support.interpreter import run
from tests.support.recurrent import fused_lstm

X = signed(200, 3)
LABELS = np.where(np.arange(200) < 180, X.argmax(1), X.argmin(1))
"""The largest input is right nine times in ten."""


def classifier(bias=(0, 0, 0)):
    return model_of(lambda g, x: g.Softmax(g.Add(x, bias)), [1, 3])


@pytest.fixture(autouse=True)
def files(here):
    np.savez("data.npz", x=X, y=LABELS)
    save(classifier(), "a.tflite")
    save(classifier([1, 0, 0]), "b.circle")


def test_accuracy_with_its_interval_and_for_each_class():
    found = evaluate("a.tflite", data="data.npz")
    assert found.scores == [pytest.approx((0.9, 0.8506, 0.9343), abs=1e-4)] and not found.failures
    for number, (_, count, (score,)) in enumerate(found.classes):
        own = number == LABELS
        assert (count, score.value) == (own.sum(), np.mean(X[own].argmax(1) == number))


def test_two_models_as_json_and_as_text():
    answers = np.add(X, [1, 0, 0]).argmax(1)
    changed = np.flatnonzero(answers != X.argmax(1)).tolist()
    arguments = ("evaluate", "a.tflite", "b.circle", "--data", "data.npz")
    found = json.loads(run_command(*arguments, "--json").stdout)
    assert (found["samples"], found["accuracy"]) == (200, [0.9, np.mean(answers == LABELS)])
    assert found["agreement"] == pytest.approx(1 - len(changed) / 200)
    assert [each["number"] for each in found["changed"]] == changed
    assert (
        found["difference_interval"][0] < found["difference"] < found["difference_interval"][1] < 0
    )
    text = run_command(*arguments).stdout
    assert f"x[{changed[0]}]" in text and "90.0% (85.1% to 93.4%)" in text


def test_the_paired_interval_covers_the_truth_19_times_in_20():
    chance, covered = np.random.default_rng(0), 0
    for _ in range(400):
        kinds = chance.choice(3, 150, p=[0.95, 0.04, 0.01])
        _, low, high = intervals.paired_difference(kinds != 2, kinds != 1)
        covered += low <= -0.03 <= high
    assert 0.93 < covered / 400 < 0.995


def test_on_the_targets_runtime():
    pytest.importorskip("tflite_micro")
    found = evaluate("a.tflite", data="data.npz", target="cortex-m4")
    assert (found.device, found.accuracy) == ("TFLite Micro", [0.9])


def test_a_quantized_twin_gets_the_same_real_numbers():
    scale = Quantization.of(0.03, 5)
    twin = model_of(lambda g, x: g.Reshape(x, [3]), ([1, 3], DType.INT8, scale))
    plain = model_of(lambda g, x: g.Reshape(x, [3]), [1, 3])
    assert 38 < evaluate(plain, twin, data="data.npz").outputs[0].snr_db < 44
    np.savez("stored.npz", x=scale.quantize(X, DType.INT8), y=LABELS)
    assert evaluate(twin, plain, data="stored.npz").outputs[0].rms_error == 0


def test_outputs_are_paired_by_their_names_in_the_signature():
    model = model_of(lambda g, x: [g.Abs(x), g.Neg(x)], [1, 3])
    shuffled = model.clone()
    shuffled.main.set_interface(shuffled.main.inputs, shuffled.main.outputs[::-1])
    assert not any(each.rms_error for each in evaluate(model, shuffled, data="data.npz").outputs)


@pytest.mark.parametrize(
    "labels", [np.eye(3)[LABELS], LABELS[:, None], np.array(["ant", "bee", "cow"])[LABELS]]
)
def test_labels_in_other_forms(labels):
    np.savez("data.npz", x=X, y=labels)
    assert evaluate("a.tflite", data="data.npz").accuracy == [0.9]


@pytest.mark.parametrize(
    "compute",
    [
        lambda g, x: g.Logistic(g.FullyConnected(x, [[1.0, 0, 0]])),
        lambda g, x: g.FullyConnected(x, [[1.0, 0, 0]]),
        lambda g, x: g.ArgMax(g.FullyConnected(x, [[0.0, 0, 0], [1, 0, 0]]), 1),
    ],
)
def test_a_lone_score_or_a_class_number(compute):
    np.savez("data.npz", x=X, y=X[:, 0] > 0)
    assert evaluate(model_of(compute, [1, 3]), data="data.npz").accuracy == [1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS + 1, "labels go from 1 to 3"),
        (np.array(["ant", "bee", "bee"])[LABELS], "it has 2 classes, and the model has 3"),
        (X[:, 0], "needs a metric"),
    ],
)
def test_labels_that_do_not_fit(labels, message):
    np.savez("data.npz", x=X, y=labels)
    with pytest.raises(UsageError, match=message):
        evaluate("a.tflite", data="data.npz")


def test_a_model_at_chance_blames_the_samples():
    np.savez("data.npz", x=np.add(X, [50, 0, 0]), y=LABELS * (np.arange(200) % 5 == 0))
    done = run_command("evaluate", "a.tflite", "--data", "data.npz")
    assert done.exit_code == 1 and "no better than chance" in done.stderr
    assert "--pixel-range" in done.stderr


def test_a_metric_of_ones_own():
    def closeness(outputs, labels):
        return -np.abs(outputs - labels).mean()

    np.savez("data.npz", x=X, y=X)
    first, second = (model_of(lambda g, x, c=c: g.Add(x, c), [1, 3]) for c in (0.25, 1))
    found = evaluate(first, second, data="data.npz", metric=closeness)
    assert found.accuracy == pytest.approx([-0.25, -1])
    assert found.change == pytest.approx((-0.75,) * 3) and "closeness" in next(found.lines())


def test_without_labels_outputs_are_compared_and_few_samples_are_called_few():
    np.save("plain.npy", X[:5])
    done = run_command("evaluate", "a.tflite", "b.circle", "--data", "plain.npy")
    assert done.exit_code == 0 and "signal to noise" in done.stdout and "too few" in done.stdout
    assert "no labels" in run_command("evaluate", "a.tflite", "--data", "plain.npy").stderr


def test_an_output_that_is_not_finite_is_a_failure():
    broken = model_of(lambda g, x: g.Log(g.Relu(x)), [1, 3])
    assert "not finite" in evaluate("a.tflite", broken, data="data.npz").failures[0]
    assert "not finite" in evaluate(broken, data="data.npz").failures[0]


def test_scores_beside_boxes_are_judged_apart():
    def head(g, x, noise):
        return g.Concatenation(g.Mul(x, 300), g.Add(g.Logistic(x), noise), axis=1)

    pair = (model_of(lambda g, x, noise=noise: head(g, x, noise), [1, 3]) for noise in (0, 0.3))
    (output,) = evaluate(*pair, data="data.npz").outputs
    assert output.snr_db > 50 and output.parts[1].snr_db < 0
    assert [part.name[-7:] for part in output.parts] == ["[:, :3]", "[:, 3:]"]


def test_rare_classes_and_silent_channels_are_no_parts():
    assert not unlike_parts(list(np.abs(X).clip(0, 1) * [1, 1, 1e-4]))
    assert not unlike_parts(list(np.maximum(X - [0, 0, 2], 0) * [1, 1, 0.01]))


def test_a_model_with_state_starts_each_labelled_sample_afresh():
    model = model_of(lambda g, x: g.Mean(fused_lstm(g, x, 4), [1]), [1, 2, 3])
    x = signed(24, 1, 2, 3)
    np.savez("data.npz", x=x, y=[run(model, each)[0].argmax() for each in x])
    assert evaluate(model, data="data.npz").accuracy == [1]
