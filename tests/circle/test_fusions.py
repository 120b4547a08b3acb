"""The passes that make Circle's own operators."""

from functools import partial

import numpy as np
import pytest

from circle_rewrite import load, optimize
from circle_rewrite.ir import Activation
from circle_rewrite.passes.circle.conversion import convert
from tests.circle.building import circle
from tests.support import (
    assert_same_results,
    check_refused,
    check_rule,
    copy,
    kinds,
    optimized,
    signed,
)

IMAGE = (2, 4, 5, 3)


def check_quickly(rule, model, leaves, passes):
    """For further spellings of a rule whose variants another test covers."""
    result, report = optimized(model, passes=passes)
    assert rule in {rewrite.rule for rewrite in report.rewrites}
    assert kinds(result) == leaves
    assert_same_results(model, result, report.tolerance)


def moments(g, x, axes=(1, 2), variance_axes=None):
    mean = g.Mean(x, axes, keep_dims=True)
    return mean, g.Mean(g.SquaredDifference(x, mean), variance_axes or axes, keep_dims=True)


def tensorflow_norm(g, x, gamma=None, beta=None, activation=0, **axes):
    mean, variance = moments(g, x, **axes)
    scale = g.Rsqrt(g.Add(variance, 1e-3))
    scale = scale if gamma is None else g.Mul(scale, gamma)
    offset = g.Sub(signed(3, seed=1) if beta is None else beta, g.Mul(mean, scale))
    return g.Add(g.Mul(x, scale), offset, activation=activation)


def keras_norm(g, x):
    mean, variance = moments(g, x)
    y = g.Div(g.Sub(x, mean), g.Pow(g.Add(variance, 1e-3), 0.5))
    return g.Add(g.Mul(y, signed(3)), signed(3, seed=1))


def short_norm(g, x, axes=(1, 2)):
    return rms_norm(g, g.Sub(x, g.Mean(x, axes, keep_dims=True)), axes)


def norm_with_gamma_in_the_scale(g, x):
    mean, variance = moments(g, x)
    scale = g.Mul(g.Rsqrt(g.Add(variance, 1e-3)), signed(3))
    return g.Mul(g.Sub(x, mean), scale, activation=Activation.RELU)


def outer_epsilon_norm(g, x, epsilon=1e-5):
    first, second = (g.Sub(x, g.Mean(x, [1, 2], keep_dims=True)) for _ in range(2))
    variance = g.Mean(g.Square(second), [1, 2], keep_dims=True)
    return g.Div(first, g.Add(g.Sqrt(variance), epsilon))


def test_tensorflows_instance_norm():
    build = partial(tensorflow_norm, gamma=signed(1, 1, 1, 3), activation=Activation.RELU)
    check_rule("scaled_instance_norm", circle(build, IMAGE), ["INSTANCE_NORM"])


def test_keras_instance_norm():
    check_rule("centered_instance_norm", circle(keras_norm, IMAGE), ["INSTANCE_NORM"])


def test_instance_norm_with_epsilon_outside_the_root_is_marked_as_approximate():
    model = circle(outer_epsilon_norm, IMAGE)
    check_quickly("outer_epsilon_instance_norm", model, ["INSTANCE_NORM"], ["fuse_instnorm"])
    assert optimized(model, passes=["fuse_instnorm"])[1].tolerance
    assert not optimized(circle(keras_norm, IMAGE), passes=["fuse_instnorm"])[1].tolerance
    large = circle(partial(outer_epsilon_norm, epsilon=0.5), IMAGE)
    check_refused("outer_epsilon_instance_norm", large, "epsilon of 0.5")


@pytest.mark.parametrize(
    ("rule", "build", "shapes", "leaves"),
    [
        ("scaled_instance_norm", tensorflow_norm, [IMAGE], []),
        ("scaled_instance_norm", partial(tensorflow_norm, axes=[-2, -3]), [(None, 4, 5, 3)], []),
        ("scaled_instance_norm", partial(tensorflow_norm, axes=[2]), [(2, 1, 5, 3)], []),
        (
            "scaled_instance_norm",
            partial(tensorflow_norm, axes=[2], beta=signed(1, 4, 1)),
            [(2, 4, 4)],
            [],
        ),
        ("scaled_instance_norm", tensorflow_norm, [IMAGE, (3,), (1, 1, 1, 3)], ["RESHAPE"]),
        ("centered_instance_norm", short_norm, [IMAGE], []),
        ("centered_instance_norm", norm_with_gamma_in_the_scale, [IMAGE], []),
    ],
)
def test_other_instance_norms(rule, build, shapes, leaves):
    check_quickly(rule, circle(build, *shapes), [*leaves, "INSTANCE_NORM"], ["fuse_instnorm"])


def test_parameters_that_are_not_one_a_channel_stay_outside():
    model = circle(tensorflow_norm, IMAGE, (2, 1, 1, 3), (5, 3))
    leaves = ["INSTANCE_NORM", "MUL", "ADD"]
    check_quickly("scaled_instance_norm", model, leaves, ["fuse_instnorm"])


@pytest.mark.parametrize(
    ("axes", "shape", "because"),
    [
        ({"axes": [0, 1, 2]}, IMAGE, "axes [0, 1, 2]"),
        ({"axes": [2, 3]}, IMAGE, "axes [2, 3]"),
        ({"variance_axes": [1]}, IMAGE, "axes [1]"),
        ({"axes": [1]}, (2, 4, 3), "axes [1]"),
        ({"axes": [1]}, (2, 3), "rank 2"),
    ],
)
def test_other_statistics_are_no_instance_norm(axes, shape, because):
    check_refused("scaled_instance_norm", circle(partial(tensorflow_norm, **axes), shape), because)


def instance_norm(g, x):
    return g.InstanceNorm(x, signed(3), signed(3, seed=1), epsilon=1e-3)


@pytest.mark.parametrize(
    ("rule", "follow"),
    [
        ("scale_into_instance_norm", lambda g, y: g.Mul(y, signed(1, 1, 3))),
        ("shift_into_instance_norm", lambda g, y: g.Add(y, 0.5)),
        ("activation_into_instance_norm", lambda g, y: g.Relu6(y)),
    ],
)
def test_instance_norm_takes_in_what_follows(rule, follow):
    model = circle(lambda g, x: follow(g, instance_norm(g, x)), IMAGE)
    check_rule(rule, model, ["INSTANCE_NORM"])


def test_at_rank_3_the_last_axis_is_not_the_channels():
    model = circle(lambda g, x: g.Mul(instance_norm(g, x), signed(3)), (2, 3, 3))
    check_refused("scale_into_instance_norm", model, "one number a channel")


def rms_norm(g, x, axes=(-1,), epsilon=1e-3):
    return g.Mul(x, g.Rsqrt(g.Add(g.Mean(g.Mul(x, x), axes, keep_dims=True), epsilon)))


def jax_rms_norm(g, x, share=1 / 8, shape=(4, 4, 1)):
    variance = g.Add(g.Mul(g.Sum(g.Square(x), [2]), share), 1e-3)
    return g.Div(x, g.Sqrt(g.Reshape(variance, shape)))


def layer_norm(g, x):
    mean, variance = moments(g, x, [2])
    return g.Mul(g.Sub(x, mean), g.Rsqrt(g.Add(variance, 1e-3)))


def test_an_epsilon_of_0_is_no_instance_norm():
    def norm(g, x):
        return rms_norm(g, g.Sub(x, g.Mean(x, [1, 2], keep_dims=True)), [1, 2], epsilon=0.0)

    check_refused("centered_instance_norm", circle(norm, IMAGE), "epsilon is 0")


def test_rms_norm():
    check_rule("decomposed_rms_norm", circle(rms_norm, (2, 3, 8)), ["RMS_NORM"])


@pytest.mark.parametrize(
    ("build", "shape", "leaves"),
    [
        (jax_rms_norm, (4, 4, 8), ["RMS_NORM"]),
        (layer_norm, (2, 3, 8), ["MEAN", "SUB", "RMS_NORM"]),
        (partial(short_norm, axes=[3]), IMAGE, ["MEAN", "SUB", "RMS_NORM"]),
        (rms_norm, (3, 8), ["RESHAPE", "RMS_NORM", "RESHAPE"]),
        (rms_norm, (2, 2, 2, 2, 8), ["RESHAPE", "RMS_NORM", "RESHAPE"]),
    ],
)
def test_other_rms_norms(build, shape, leaves):
    check_quickly("decomposed_rms_norm", circle(build, shape), leaves, ["fuse_rmsnorm"])


@pytest.mark.parametrize(
    ("build", "because"),
    [
        (partial(rms_norm, axes=[1]), "not the last"),
        (partial(rms_norm, axes=[1, 2]), "not the last"),
        (partial(rms_norm, epsilon=np.full((4, 1), 0.1) * [[1], [2], [3], [4]]), "single number"),
        (partial(rms_norm, epsilon=0.0), "epsilon is 0"),
        (partial(jax_rms_norm, share=1 / 7), "number of elements"),
        (lambda g, x: jax_rms_norm(g, g.Reshape(x, [1, 16, 8]), shape=(16, 1, 1)), "line up"),
    ],
)
def test_other_statistics_are_no_rms_norm(build, because):
    check_refused("decomposed_rms_norm", circle(build, (4, 4, 8)), because)


def test_gamma_goes_into_rms_norm():
    model = circle(lambda g, x: g.Mul(g.RmsNorm(x, signed(8)), signed(1, 8)), (2, 3, 8))
    check_rule("scale_into_rms_norm", model, ["RMS_NORM"])
    flat = circle(lambda g, x: g.Mul(rms_norm(g, x), signed(8)), (3, 8))
    passes = ["fuse_rmsnorm", "fuse_mul_with_rmsnorm"]
    check_quickly("scale_into_rms_norm", flat, ["RESHAPE", "RMS_NORM", "RESHAPE"], passes)


@pytest.mark.parametrize(
    ("follow", "because"),
    [
        (lambda g, y: g.Mul(y, signed(8, 1)), "more than the last axis"),
        (lambda g, y: g.Mul(g.Reshape(y, [32, 4]), signed(4)), "reshaped in between"),
    ],
)
def test_other_factors_stay_outside_rms_norm(follow, because):
    model = circle(lambda g, x: follow(g, g.RmsNorm(x, signed(8))), (2, 8, 8))
    check_refused("scale_into_rms_norm", model, because)


HEADS = (2, 3, 4, 8)
ROW, HALF_ROW = (1, 1, 1, 8), (1, 1, 1, 4)


def strided_halves(g, x, stride=1):
    bounds = [(0, 4), (4, 8)] if stride == 1 else [(0, 8), (1, 8)]
    return [
        g.StridedSlice(x, [0, 0, 0, begin], [*HEADS[:3], end], [1, 1, 1, stride])
        for begin, end in bounds
    ]


def sliced_halves(g, x):
    return [g.Slice(x, [0, 0, 0, begin], [-1, -1, -1, 4]) for begin in (0, 4)]


def split_halves(g, x):
    return g.Split(-1, x, num_splits=2)


def rotating_rope(g, x, sin, cos, halves=strided_halves):
    first, second = halves(g, x)
    rotated = g.Concatenation(g.Neg(second), first, axis=-1)
    return g.Add(g.Mul(x, cos), g.Mul(rotated, sin))


def rope_of_halves(g, x, sin, cos, halves=sliced_halves, axis=3):
    first, second = halves(g, x)
    return g.Concatenation(
        g.Sub(g.Mul(first, cos), g.Mul(second, sin)),
        g.Add(g.Mul(second, cos), g.Mul(first, sin)),
        axis=axis,
    )


def test_rope_by_rotating_halves():
    check_rule("decomposed_rope", circle(rotating_rope, HEADS, ROW, ROW), ["ROPE"])
    split = circle(
        partial(rotating_rope, halves=split_halves, sin=signed(8), cos=signed(1, 8)), (3, 8)
    )
    check_quickly("decomposed_rope", split, ["RESHAPE", "ROPE", "RESHAPE"], ["fuse_rope"])


def test_rope_by_halves():
    model = circle(rope_of_halves, HEADS, HALF_ROW, HALF_ROW)
    check_rule("decomposed_rope", model, ["CONCATENATION", "CONCATENATION", "ROPE"])
    fixed = circle(lambda g, x: rope_of_halves(g, x, *map(g.constant, signed(2, 4))), HEADS)
    check_quickly("decomposed_rope", fixed, ["ROPE"], ["fuse_rope"])


@pytest.mark.parametrize(
    ("halves", "table", "because"),
    [
        (strided_halves, (1, 1, 4, 8), "several rows"),
        (strided_halves, (1,), "single number"),
        (partial(strided_halves, stride=2), ROW, "not the two halves"),
        (lambda g, x: sliced_halves(g, x)[::-1], ROW, "not the two halves"),
        (lambda g, x: split_halves(g, g.Abs(x)), ROW, ""),
    ],
)
def test_other_rotations_are_no_rope(halves, table, because):
    model = circle(partial(rotating_rope, halves=halves), HEADS, table, table)
    check_refused("decomposed_rope", model, because)


def test_halves_joined_along_another_axis_are_no_rope():
    model = circle(partial(rope_of_halves, axis=2), HEADS, HALF_ROW, HALF_ROW)
    check_refused("decomposed_rope", model, "joined along the last axis")


SHUFFLE = ["shuffle_weight_to_16x1float32"]


def test_shuffled_weights_are_blocks_of_16_rows_by_column():
    weights = signed(32, 3)
    model = circle(lambda g, x: g.FullyConnected(x, weights, signed(32)), (1, 3))
    (node,) = check_rule("shuffle_weights", model, ["FULLY_CONNECTED"]).main
    expected = [weights[16 * r + i, c] for r in range(2) for c in range(3) for i in range(16)]
    assert (node.weights_format, node.filter.array.ravel().tolist()) == (127, expected)


def test_shuffled_weights_stay_shared_and_no_rule_computes_with_them():
    def build(g, x, y):
        weights = g.constant(signed(16, 4))
        return [g.Mul(g.FullyConnected(v, weights), signed(16)) for v in (x, y)]

    model = circle(build, (1, 4), (1, 4))
    shuffled, _ = optimized(model, passes=SHUFFLE)
    assert len({n.filter.buffer for n in shuffled.main if n.kind == "FULLY_CONNECTED"}) == 1
    assert_same_results(model, optimized(shuffled)[0])


def test_rows_that_are_no_multiple_of_16_are_not_shuffled():
    model = circle(lambda g, x: g.FullyConnected(x, signed(24, 3)), (1, 3))
    check_refused("shuffle_weights", model, "24 rows")


def test_a_tflite_file_gets_no_circle_operator():
    model = circle(rms_norm, (2, 3, 8))
    assert kinds(optimized(model)[0]) == ["RMS_NORM"]
    convert(model, "tflite")
    assert "RMS_NORM" not in kinds(optimized(model)[0])


@pytest.mark.parametrize(
    ("name", "kind", "count"),
    [("toy_llm", "RMS_NORM", 6), ("style_transfer_toco_fp16", "INSTANCE_NORM", 13)],
)
def test_real_norms_are_fused(corpus, name, kind, count):
    model = load(corpus(name))
    convert(model, "circle")
    optimize(model, enable=["fuse_instnorm"])
    counts = copy(model).operator_counts()
    assert (counts[kind], counts["RSQRT"]) == (count, 0)
