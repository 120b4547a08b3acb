import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_rewrite.ir import DType, Padding
from tests.passes.lowering.accelerated import EXAMPLES, int8_model, streaming, transpose_conv
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_refused,
    check_rule,
    kinds,
    model_of,
    optimized,
    signed,
)


@pytest.mark.parametrize(("rule", "example"), EXAMPLES, ids=[rule for rule, _ in EXAMPLES])
def test_lowerings_for_the_npu_keep_every_integer(rule, example):
    # LiteRT crashes on the variants of a model with variables that return a handle.
    check_rule(rule, example, target="ethos-u", twin=example if example.graphs[1:] else None)


pairs = st.tuples(st.integers(1, 5), st.integers(1, 5))


@given(pairs, pairs, st.sampled_from(Padding), st.integers(0, 2))
def test_transposed_convolutions_of_any_stride(strides, window, padding, extra):
    example = transpose_conv(strides, window, padding, min(extra, min(strides) - 1))
    model, result = optimized(example, target="ethos-u")
    assert not result.blockers
    assert_same_results(example, model)


def test_scattered_indices_stay_a_gather():
    example = int8_model(lambda g, x: g.Gather(x, [4, 3, 2, 1, 0] * 5, axis=2))
    check_refused("gather_as_slices", example, "more than 16 slices", target="ethos-u")


def test_an_uneven_enlargement_stays():
    example = int8_model(lambda g, x: g.ResizeNearestNeighbor(x, [9, 10]))
    check_refused("nearest_as_tile", example, "whole factor", target="ethos-u")


def test_variables_merge_by_zero_point():
    example = streaming((-128, 0, -128, 0, 5))
    model, _ = optimized(example, target="ethos-u")
    assert kinds(model).count("READ_VARIABLE") == 3
    assert_same_results(example, model)


def test_a_variable_that_is_read_after_its_write_stays():
    check_refused("merge_streaming_state", streaming(reads_again=True), target="ethos-u")


def test_variables_stay_without_a_target():
    check_refused("merge_streaming_state", streaming())


IMAGE = [1, 4, 3, 5]


@pytest.mark.parametrize("slope", [signed(1, 1, 5), signed(), np.tile(signed(5), [4, 3, 1])])
def test_a_slope_becomes_a_vector(slope):
    example = model_of(lambda g, x: g.PRelu(x, slope), IMAGE)
    model = check_rule("slope_per_channel", example, ["PRELU"], target="gpu")
    assert next(iter(model.main)).inputs[1].shape == (5,)


def test_a_slope_along_another_axis_is_spelled_out():
    example = model_of(lambda g, x: g.PRelu(x, signed(4, 1, 1)), IMAGE)
    check_refused("slope_per_channel", example, target="gpu")
    check_rule("leak_by_extremes", example, passes=["lower_for_shaders"], target="gpu")


SHUFFLED = np.stack(
    [np.zeros(60, int), *np.divmod(np.random.default_rng(0).permutation(60) % 12, 3)], 1
)


@pytest.mark.parametrize(
    ("rule", "build"),
    [
        ("add_in_pairs", lambda g, x: g.AddN(x, g.Sin(x), g.Cos(x))),
        ("softmax_without_beta", lambda g, x: g.Softmax(x, beta=0.5)),
        ("gather_nd_as_gather", lambda g, x: g.GatherNd(x, SHUFFLED)),
        ("broadcast_as_tile", lambda g, x: g.BroadcastTo(x, [2, 4, 3, 5])),
    ],
)
def test_lowerings_for_the_gpu(rule, build):
    model = check_rule(rule, model_of(build, IMAGE), target="gpu")
    assert not optimized(model, target="gpu")[1].blockers


def test_a_broadcast_constant_is_stored():
    g = GraphBuilder()
    mask = g.BroadcastTo(g.constant(signed(40, 1) > 0, DType.BOOL), [40, 40])
    example = g.model(g.SelectV2(mask, g.input([40, 40]), g.input([40, 40])))
    check_rule("store_broadcast_constant", example, ["SELECT_V2"], target="gpu")
