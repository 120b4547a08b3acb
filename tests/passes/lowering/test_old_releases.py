import numpy as np
import pytest

from circle_rewrite import DType, GraphBuilder, UsageError, check, save
from circle_rewrite.formats.runtime_version import needed_release
from tests.support.checks import assert_same_results, optimized, run_command
from tests.support.graphs import copy, kinds, model_of, signed
from tests.support.int8 import Q, int8_input, layer
from tests.support.interpreter import run
from tests.support.old_runtime import RELEASE, compare_on_old_runtime, needs_old_runtime


def dense(g, x, **options):
    return layer(g, "FullyConnected", x, (6, 8), **options)


def integers(compute):
    g = GraphBuilder()
    return g.model(compute(g, int8_input(g, (2, 3, 8))))


def model_of_groups():
    g = GraphBuilder()
    return g.model(layer(g, "Conv2D", int8_input(g, (1, 30, 30, 8)), (16, 3, 3, 4)))


def updated(g, x, update, begin):
    return g.DynamicUpdateSlice(g.Tanh(x), update, begin)


NEWER = {
    "GELU": model_of(lambda g, x: g.Gelu(x), [2, 9]),
    "int8 GELU": integers(lambda g, x: g.Gelu(x, quantization=Q(0.03, -100))),
    "RELU_0_TO_1": model_of(lambda g, x: g.Relu0To1(x), [2, 9]),
    "SIGN": model_of(lambda g, x: g.Sign(x), [2, 9]),
    "groups": model_of(lambda g, x: g.Conv2D(x, signed(6, 3, 3, 2), signed(6)), [1, 5, 5, 4]),
    "per-channel FULLY_CONNECTED": integers(lambda g, x: dense(g, x, keep_num_dims=True)),
    "requantize_through_float": integers(
        lambda g, x: g.Quantize(x, dtype=DType.INT16, quantization=Q(0.001))
    ),
    "int8 groups": model_of_groups(),
    "an update anywhere": model_of(updated, [3, 6, 4], [3, 2, 3], ([3], DType.INT32)),
    "an update in a known place": model_of(
        lambda g, x, u: updated(g, x, u, [0, 9, 1]), [3, 6, 4], [3, 2, 2]
    ),
}


@pytest.mark.parametrize("original", NEWER.values(), ids=NEWER)
def test_what_a_release_lacks_is_lowered(original):
    assert [finding.fixable for finding in check(original, runtime=RELEASE)] == [True]
    model, result = optimized(original, runtime=RELEASE)
    assert not result.failures and max(map(needed_release, model.nodes())) <= (2, 7, 0)
    assert_same_results(original, model, result.tolerance)


@needs_old_runtime
@pytest.mark.parametrize("original", NEWER.values(), ids=NEWER)
def test_it_runs_on_the_old_release(original):
    assert compare_on_old_runtime(original, original, 0.02).failed
    verification = compare_on_old_runtime(original, optimized(original, runtime=RELEASE)[0], 0.02)
    assert verification.passed, verification


@pytest.mark.parametrize("begin", [[0, -3, 0], [5, 2, 1], [0, 5, 9]])
def test_an_update_moves_until_it_fits(begin):
    original = NEWER["an update anywhere"]
    model, result = optimized(original, runtime=RELEASE)
    assert "lower_slice_updates" in {rewrite.rule for rewrite in result.rewrites}
    feeds = signed(3, 6, 4), signed(3, 2, 3), np.int32(begin)
    np.testing.assert_array_equal(run(model, *feeds), run(original, *feeds))


def test_no_rule_needs_a_newer_release():
    original = model_of(lambda g, x: g.Minimum(g.Maximum(g.Neg(x), 0), 1), [2, 9])
    enable = ["transform_min_max_to_relu6", "transform_min_relu_to_relu6", "transform_max_to_relu"]
    assert "RELU_0_TO_1" in kinds(optimized(original, enable=enable)[0])
    assert "RELU_0_TO_1" not in kinds(optimized(original, enable=enable, runtime="2.9")[0])


@pytest.mark.parametrize(("version", "is_restated"), [(12, True), (99, False)])
def test_a_version_only_falls_if_its_cause_is_known_and_absent(version, is_restated):
    original = integers(lambda g, x: dense(g, x, per_channel=False))
    next(iter(original.main)).version = version
    model, result = optimized(
        copy(original), runtime=RELEASE, disable=["simplify_layers", "compute_in_float"]
    )
    assert ("state_needed_version" in {rewrite.rule for rewrite in result.rewrites}) == is_restated
    assert bool(result.failures) != is_restated and kinds(model) == ["FULLY_CONNECTED"]


def test_weights_move_back_into_the_flatbuffer():
    original = copy(NEWER["groups"])
    original.offset_buffers = True
    assert not optimized(original, runtime=RELEASE)[0].offset_buffers


def test_it_combines_with_a_target_and_check_takes_it(tmp_path):
    assert not optimized(NEWER["GELU"], target="gpu", runtime="2.8")[1].failures
    save(NEWER["GELU"], tmp_path / "m.tflite")
    old, new = (
        run_command("check", tmp_path / "m.tflite", "--runtime", v) for v in ("2.8", "2.9.1")
    )
    assert (old.exit_code, new.exit_code) == (1, 0) and "needs TFLite 2.9" in old.stdout


@pytest.mark.parametrize("version", ["latest", "2", "0.9", "2.x"])
def test_a_wrong_release_is_a_usage_error(version):
    with pytest.raises(UsageError, match="release"):
        optimized(NEWER["GELU"], runtime=version)
