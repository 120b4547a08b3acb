"""Our .circle files on Samsung's runtime."""

import numpy as np
import pytest

from circle_rewrite import load, optimize
from circle_rewrite.ir import hint
from circle_rewrite.passes.circle.conversion import convert
from circle_rewrite.runtime import RunError
from circle_rewrite.targets import blockers, load_target
from tests.circle.building import circle
from tests.circle.runtime import needs_onert, run_on_onert
from tests.circle.test_fusions import (
    HALF_ROW,
    HEADS,
    ROW,
    jax_rms_norm,
    layer_norm,
    rms_norm,
    rope_of_halves,
    rotating_rope,
)
from tests.support import kinds, optimized, run, signed


def inputs_for(model):
    return [
        signed(*map(hint, value.shape), seed=n)
        .clip(0 if value.dtype.is_integer else -9)
        .astype(value.dtype.numpy)
        for n, value in enumerate(model.main.inputs)
    ]


def agrees_on_onert(original, candidate):
    """Whether the candidate on onert gives what the original gives on LiteRT."""
    arrays = inputs_for(original)
    pairs = zip(run(original, *arrays), run_on_onert(candidate, *arrays), strict=True)
    return all(a.shape == b.shape and np.abs(a - b).max() <= 1e-4 * np.ptp(a) for a, b in pairs)


@needs_onert
@pytest.mark.parametrize(
    "name",
    [
        "mlperf_resnet8",
        "mtcnn_onet",
        "mtcnn_pnet",
        "nl_classifier",
        "one_onnx_conv_transposes",
        "torch_resnet",
    ],
)
def test_real_models_optimized_as_circle_give_the_same_results(corpus, name):
    model = load(corpus(name))
    convert(model, "circle")
    optimize(model)
    assert agrees_on_onert(load(corpus(name)), model)


@needs_onert
@pytest.mark.parametrize(
    ("build", "shapes", "kind"),
    [
        (lambda g, x: g.Mul(jax_rms_norm(g, x), signed(8)), [(4, 4, 8)], "RMS_NORM"),
        (lambda g, x: g.Mul(rms_norm(g, x, epsilon=0.5), signed(8)), [HEADS], "RMS_NORM"),
        (rms_norm, [(3, 8)], "RMS_NORM"),
        (layer_norm, [(2, 3, 8)], "RMS_NORM"),
        (rotating_rope, [HEADS, ROW, ROW], "ROPE"),
        (rope_of_halves, [HEADS, HALF_ROW, HALF_ROW], "ROPE"),
    ],
)
def test_fused_operators_mean_on_onert_what_they_replace(build, shapes, kind):
    original = circle(build, *shapes)
    fused, _ = optimized(original)
    assert kind in kinds(fused)
    assert agrees_on_onert(original, fused)
    assert agrees_on_onert(fused, fused), "the decomposition disagrees"


@needs_onert
@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (lambda g, x, t: g.Rope(x, t, t), [HEADS, (1, 1, 4, 8)]),
        (lambda g, x: g.InstanceNorm(x, signed(8), signed(8)), [HEADS]),
        (lambda g, x: g.PRelu(x, signed(8)), [HEADS]),
        (lambda g, x: g.FullyConnected(x, signed(2, 8), keep_num_dims=True), [HEADS]),
        (lambda g, x: g.Conv2D(x, signed(4, 1, 1, 4), signed(4)), [HEADS]),
        (lambda g, x: g.Mean(x, [1]), [HEADS]),
        (lambda g, x: g.SplitV(x, [3, 5], 3), [HEADS]),
        (lambda g, x: g.Transpose(x, [0, -1, 1, 2]), [HEADS]),
    ],
)
def test_what_the_target_objects_to_does_fail_on_onert(build, shapes):
    model = circle(build, *shapes)
    assert blockers(model, load_target("onert"))
    try:
        assert not agrees_on_onert(model, model)
    except RunError as error:
        assert "Session preparation failed" in str(error)


def spelled_out_prelu(g, x):
    return g.Add(g.Relu(x), g.Mul(g.Relu(g.Neg(x)), signed(8)))


def test_default_passes_keep_a_model_within_what_onert_runs():
    model, result = optimized(circle(spelled_out_prelu, HEADS))
    assert "PRELU" not in kinds(model)
    assert any("--enable fuse_prelu" in note for note in result.notes)
    assert "RMS_NORM" not in kinds(optimized(circle(rms_norm, (1, None, 8)))[0])


@pytest.mark.parametrize("naming", ["enable", "passes"])
def test_a_pass_that_is_named_goes_beyond_onert(naming):
    model, _ = optimized(circle(spelled_out_prelu, HEADS), **{naming: ["fuse_prelu"]})
    assert kinds(model) == ["PRELU"]


def test_a_model_that_onert_could_not_run_before_is_not_held_back():
    model = circle(lambda g, x: g.HardSwish(spelled_out_prelu(g, x)), HEADS)
    assert kinds(optimized(model)[0]) == ["PRELU", "HARD_SWISH"]


@needs_onert
def test_the_target_lowers_what_onert_lacks():
    original = circle(lambda g, x: g.HardSwish(g.PRelu(x, signed(8))), HEADS)
    lowered, _ = optimized(original, target="onert")
    assert agrees_on_onert(original, lowered)
