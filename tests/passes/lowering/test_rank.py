import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from circle_rewrite.ir import DType, Quantization
from circle_rewrite.targets import blockers, load_target
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_refused,
    check_rule,
    cut,
    kinds,
    model_of,
    optimized,
    signed,
)

SHAPE = [2, 3, 4, 2, 5]
S = slice

EXAMPLES = {
    "parallel_axes_at_rank_4": [
        lambda g, x: g.Tanh(x),
        lambda g, x: g.Sub(x, g.input([3, 4, 1, 1])),
        lambda g, x: g.Mul(signed(5), x),
        lambda g, x: g.BatchMatMul(x, g.input([4, 3, 5]), adj_y=True),
        lambda g, x: g.Softmax(x),
        lambda g, x: g.Cumsum(x, -2),
    ],
    "fully_connected_at_rank_4": [
        lambda g, x: g.FullyConnected(x, signed(3, 5), keep_num_dims=True),
    ],
    "transpose_at_rank_4": [lambda g, x: g.Transpose(x, [4, 2, 0, 3, 1])],
    "slice_at_rank_4": [
        lambda g, x: g.Slice(x, [1, 1, 0, 1, 2], [1, -1, 3, 1, 2]),
        lambda g, x: cut(g, x, -1, S(None, None, -1), S(1, None, 2), 0, S(3, 0, -2)),
    ],
    "pad_at_rank_4": [
        lambda g, x: g.Pad(x, [[1, 0], [0, 0], [1, 2], [0, 1], [2, 0]]),
        lambda g, x: g.MirrorPad(x, [[0, 0], [1, 1], [1, 2], [0, 0], [0, 0]]),
        lambda g, x: g.PadV2(x, [[0, 0], [1, 1], [0, 0], [0, 0], [0, 1]], 2.5),
    ],
    "tile_at_rank_4": [lambda g, x: g.Tile(x, [2, 1, 2, 1, 2])],
    "reverse_at_rank_4": [lambda g, x: g.ReverseV2(x, [1, 2])],
    "reduction_at_rank_4": [
        lambda g, x: g.Mean(x, [1, 2, -1], keep_dims=True),
        lambda g, x: g.ReduceMax(x, [0, 2, 4]),
    ],
    "join_at_rank_4": [
        lambda g, x: g.Concatenation(x, g.input([2, 3, 1, 2, 5]), axis=-3),
        lambda g, x: g.Pack(x, g.input(SHAPE), axis=5),
    ],
    "split_at_rank_4": [
        lambda g, x: g.Split(2, x, num_splits=2),
        lambda g, x: g.SplitV(x, [1, -1], 4),
        lambda g, x: g.Unpack(x, axis=1),
    ],
    "one_axis_at_rank_4": [
        lambda g, x: g.Gather(x, np.random.default_rng(0).integers(0, 4, [8, 8]), axis=2),
    ],
}


@pytest.mark.parametrize(
    ("rule", "build"), [(rule, build) for rule, builds in EXAMPLES.items() for build in builds]
)
def test_only_reshapes_keep_a_high_rank(rule, build):
    model = check_rule(rule, model_of(build, SHAPE), target="gpu")
    assert {blocker.kind for blocker in blockers(model, load_target("gpu"))} <= {"RESHAPE"}


def test_a_channel_shuffle_ends_with_no_high_rank():
    g = GraphBuilder()
    groups = g.Reshape(g.input([1, 4, 4, 6]), [1, 4, 4, 2, 3])
    example = g.model(g.Reshape(g.Tanh(g.Transpose(groups, [0, 1, 2, 4, 3])), [1, 4, 4, 6]))
    model, result = optimized(example, target="gpu")
    assert not result.blockers
    assert_same_results(example, model)


@given(st.permutations(range(6)), st.lists(st.integers(1, 3), min_size=6, max_size=6))
def test_every_transpose_of_rank_6(perm, shape):
    g = GraphBuilder()
    example = g.model(g.Transpose(g.input(shape), perm))
    model, result = optimized(example, target="gpu")
    assert {blocker.kind for blocker in result.blockers} <= {"RESHAPE"}
    assert kinds(model).count("TRANSPOSE") <= 3
    assert_same_results(example, model, 0)


def test_a_slice_of_low_rank_is_raised():
    g = GraphBuilder()
    example = g.model(g.Slice(g.input([8]), [2], [4]))
    check_rule("slice_at_rank_4", example, ["RESHAPE", "SLICE", "RESHAPE"], target="gpu")


def test_nothing_happens_without_a_target():
    g = GraphBuilder()
    check_refused("parallel_axes_at_rank_4", g.model(g.Tanh(g.input(SHAPE))), "no target")


def test_broadcasts_that_alternate_stay():
    g = GraphBuilder()
    example = g.model(g.Add(g.input([2, 1, 2, 1, 2]), g.input([1, 2, 1, 2, 1])))
    check_refused("parallel_axes_at_rank_4", example, "do not merge", target="gpu")


def test_a_type_that_the_target_lacks_stays():
    g = GraphBuilder()
    example = g.model(g.Neg(g.input(SHAPE, DType.INT32)))
    check_refused("parallel_axes_at_rank_4", example, "int32", target="gpu")


def test_a_quantized_mean_is_not_taken_in_steps():
    g, scale = GraphBuilder(), Quantization.of(0.1)
    example = g.model(g.Mean(g.input(SHAPE, DType.INT8, scale), [0, 2, 4], quantization=scale))
    check_refused("reduction_at_rank_4", example, "round", target="gpu")
