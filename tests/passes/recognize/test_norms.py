import random

import pytest

from circle_rewrite import load
from circle_rewrite.ir import Activation
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_default,
    check_example,
    check_refused,
    check_rule,
    half,
    kinds,
    model_of,
    optimized,
    quantized,
    signed,
)

RULE, FOLD = "centered_norm", "center_in_weights"
SHAPE = [1, 8, 8]
RMS = ["MUL", "MEAN", "ADD", "RSQRT", "MUL"]
SHORTEST = ["MEAN", "SUB", *RMS]


def mean(g, x, axes=(-1,)):
    return g.Mean(x, axes, keep_dims=True)


def torch_norm(g, x, wide=(1, 8, 1), variance_axes=(0, 2)):
    m = g.Mean(x, [0, 2])
    variance = g.Mean(g.SquaredDifference(x, g.Reshape(m, [1, 8, 1])), variance_axes)
    s = g.Rsqrt(g.Add(variance, 1e-5))
    return g.Add(g.Mul(x, g.Reshape(s, [1, 8, 1])), g.Reshape(g.Sub(0, g.Mul(s, m)), wide))


def tensorflow_norm(g, x, axes=(-1,), activation=Activation.NONE):
    m = mean(g, x, axes)
    s = g.Rsqrt(g.Add(mean(g, g.SquaredDifference(x, m), axes), 1e-3))
    s = g.Mul(s, signed(8))
    return g.Add(g.Mul(x, s), g.Sub(signed(8, seed=1), g.Mul(m, s)), activation=activation)


def keras_norm(g, x):
    m = mean(g, x)
    s = g.Mul(g.Rsqrt(g.Add(mean(g, g.SquaredDifference(x, m)), 1e-3)), signed(8))
    return g.Add(g.Mul(x, s), g.Add(g.Mul(g.Neg(m), s), signed(8, seed=1)))


def corrected_norm(g, x, axes=(-1,), drift_axes=None):
    d = g.Sub(x, mean(g, x, axes))
    drift = g.Square(mean(g, d, drift_axes or axes))
    variance = g.Sub(mean(g, g.Square(d), axes), drift, activation=Activation.RELU)
    return g.Mul(d, g.Mul(g.Rsqrt(g.Add(variance, 1e-3)), signed(8)))


def onnx_norm(g, x):
    d = g.Sub(x, mean(g, x))
    return g.Div(d, g.Sqrt(g.Add(mean(g, g.Pow(g.Sub(x, d.producer.y), 2)), 1e-5)))


def shortest_norm(g, x, axes=(-1,)):
    d = g.Sub(x, mean(g, x, axes))
    return g.Mul(d, g.Rsqrt(g.Add(mean(g, g.Mul(d, d), axes), 1e-5)))


def test_torch_layer_norm():
    check_rule(RULE, model_of(torch_norm, SHAPE), SHORTEST)


def test_keras_layer_norm_ends_in_gamma_and_beta():
    *_, scale, shift = check_example(RULE, model_of(tensorflow_norm, SHAPE)).main
    assert (scale.kind, scale.y.shape, shift.kind, shift.y.shape) == ("MUL", (8,), "ADD", (8,))


def test_instance_norm_scales_its_small_statistics_and_keeps_its_activation():
    model = model_of(lambda g, x: tensorflow_norm(g, x, (1, 2), Activation.RELU), [2, 8, 8, 8])
    *_, gain, _, shift = check_example(RULE, model).main
    assert (gain.output.shape, shift.activation) == ((2, 1, 1, 8), Activation.RELU)


def test_instance_norm_in_a_dynamic_range_model_is_left():
    def compute(g, x):
        y = g.Conv2D(x, quantized(g, signed(8, 1, 1, 8), 0.03), signed(8))
        return tensorflow_norm(g, y, (1, 2))

    check_refused(RULE, model_of(compute, [1, 4, 4, 8]), "last bit")


def test_group_norm_above_rank_4_loses_its_correction():
    model = model_of(lambda g, x: corrected_norm(g, x, (1, 2, 4)), [2, 3, 3, 2, 8])
    *_, gain, _ = check_example(RULE, model, [*SHORTEST, "MUL"]).main
    assert gain.output.shape == (2, 1, 1, 2, 8)


@pytest.mark.parametrize(
    ("compute", "count"),
    [(torch_norm, 7), (tensorflow_norm, 9), (onnx_norm, 7), (keras_norm, 9), (corrected_norm, 8)],
)
def test_under_the_default_passes(compute, count):
    assert len(check_default(model_of(compute, SHAPE))) == count


@pytest.mark.parametrize(
    ("compute", "because"),
    [
        (shortest_norm, "shortest form"),
        (lambda g, x: corrected_norm(g, x, drift_axes=[1]), "different axes"),
        (lambda g, x: torch_norm(g, x, wide=[1, 1, 8]), "line up"),
        (lambda g, x: torch_norm(g, x, variance_axes=[0, 1]), "different axes"),
    ],
)
def test_holds_back(compute, because):
    check_refused(RULE, model_of(compute, SHAPE), because)


def rms_norm(g, x, wide=(1, 8, 1)):
    return g.Mul(x, g.Rsqrt(g.Reshape(g.Add(g.Mean(g.Mul(x, x), [2]), 1e-6), wide)))


def test_rms_norm_loses_its_reshape():
    check_rule("rms_norm", model_of(rms_norm, SHAPE), RMS)


def test_rms_norm_along_the_wrong_axis_is_left():
    check_refused("rms_norm", model_of(lambda g, x: rms_norm(g, x, [1, 1, 8]), SHAPE), "line up")


def dense(g, x, seed=0, **options):
    weights = signed(8, 8, seed=seed)
    return g.FullyConnected(x, weights, signed(8, seed=seed), keep_num_dims=True, **options)


def blocks(g, x):
    for seed in (1, 2):
        x = g.Add(x, g.Mul(dense(g, shortest_norm(g, x), seed), 0.5))
    return shortest_norm(g, g.Reshape(g.Transpose(x, [1, 0, 2]), [-1, 8]))


def test_centering_goes_into_a_convolution():
    def compute(g, x):
        y = g.Add(g.Conv2D(x, signed(8, 2, 2, 8), signed(8)), signed(8, seed=1))
        return g.Tanh(g.Sub(y, mean(g, y)))

    check_rule(FOLD, model_of(compute, [1, 8, 8, 8]), ["CONV_2D", "ADD", "TANH"])


def test_a_residual_stream_is_centered_by_its_writers():
    def compute(g, x):
        tokens = g.Concatenation(signed(1, 1, 8), dense(g, x), axis=1)
        return blocks(g, g.Sub(tokens, signed(9, 8)))

    assert "SUB" not in kinds(check_example(FOLD, model_of(compute, SHAPE)))[3:]


def test_a_stream_from_an_input_is_centered_once():
    assert kinds(check_example(FOLD, model_of(blocks, SHAPE))).count("SUB") == 1


def test_a_stream_that_starts_at_the_centering_of_another():
    def compute(g, x):
        y = dense(g, x)
        return blocks(g, g.Sub(y, mean(g, y)))

    model = model_of(compute, SHAPE)
    folded, _ = optimized(model, passes=["fold_centering"])
    assert "SUB" not in kinds(folded)
    assert_same_results(model, folded)


def random_streams(seed):
    """Sums, projections and norms at random, on sizes that are all equal."""
    choose = random.Random(seed).choice
    g = GraphBuilder()
    values = [g.input([8, 8, 8]), dense(g, g.input([8, 8, 8]), seed)]
    steps = [
        lambda x, y: g.Add(x, y),
        lambda x, y: g.Add(x, dense(g, shortest_norm(g, x), len(values))),
        lambda x, y: g.Sub(dense(g, shortest_norm(g, y), len(values)), x),
        lambda x, y: g.Sub(x, mean(g, x, [choose([1, 2, -1])])),
        lambda x, y: g.Add(x, signed(*choose([[8], [8, 1], [8, 8], []]))),
        lambda x, y: g.Mul(x, choose([0.5, signed(8)])),
        lambda x, y: g.Transpose(x, choose([[1, 0, 2], [0, 2, 1]])),
    ]
    for _ in range(8):
        values.append(choose(steps)(values[-1], choose(values)))
    return g.model(shortest_norm(g, values[-1]))


@pytest.mark.parametrize("seed", range(12))
def test_random_streams(seed):
    model = random_streams(seed)
    folded, _ = optimized(model, passes=["fold_centering"])
    assert len(kinds(folded)) <= len(kinds(model))
    assert_same_results(model, folded)


def test_changed_values_lose_their_names():
    model = model_of(lambda g, x: shortest_norm(g, dense(g, x)), SHAPE)
    before, after = (
        next(iter(m.main)) for m in (model, optimized(model, passes=["fold_centering"])[0])
    )
    assert before.name != after.name


@pytest.mark.parametrize(
    "compute",
    [
        lambda g, x: shortest_norm(g, dense(g, x, activation=Activation.RELU)),
        lambda g, x: shortest_norm(g, dense(g, x), axes=[2]),
        lambda g, x: g.Add(shortest_norm(g, y := dense(g, x)), y),
        lambda g, x: shortest_norm(g, g.Mul(dense(g, x), signed(8))),
        lambda g, x: shortest_norm(g, g.Add(dense(g, x), signed(8, 1))),
        lambda g, x: shortest_norm(g, g.Transpose(dense(g, x), [0, 1, 3, 2])),
        lambda g, x: shortest_norm(g, g.Conv2D(x, signed(8, 1, 1, 4), signed(8))),
        lambda g, x: shortest_norm(g, g.Conv2D(x, half(g, signed(8, 1, 1, 8)), signed(8))),
    ],
)
def test_centering_stays(compute):
    check_refused(FOLD, model_of(compute, [1, 8, 8, 8]))


def test_a_filter_of_unknown_rank_is_left():
    g = GraphBuilder()
    weights = g.input([8, 1, 1, 8])
    y = shortest_norm(g, g.Conv2D(g.input([1, 4, 4, 8]), weights, signed(8)))
    model = g.model(y)
    weights.shape = weights.declared = None
    check_refused(FOLD, model)


@pytest.mark.parametrize("name", ["torch_vit", "torch_segformer", "dtln_stage2", "toy_llm"])
def test_real_models(corpus, name):
    model = load(corpus(name))
    short, _ = optimized(
        model, passes=["shorten_norms", "fold_centering", "fuse_mean", "fuse_gelu"]
    )
    assert not {"SQUARED_DIFFERENCE", "SUM"} & set(kinds(short))
    assert_same_results(model, short)
