"""Chains of reshapes and transposes, block shuffles, and moves past one operator."""

import numpy as np
import pytest

from circle_rewrite import optimize
from circle_rewrite.ir import DType, Quantization
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_refused,
    check_rule,
    copy,
    kinds,
    optimized,
    quantized,
    signed,
)

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
BLOCKS = "recognize_block_shuffles"


def test_image_to_tokens_is_a_reshape_that_stems_from_the_whole_chain():
    g = GraphBuilder()
    y = g.Reshape(g.Transpose(g.input([1, 4, 5, 3]), TO_NCHW), [-1, 3, 20])
    original = g.model(g.Transpose(y, [0, 2, 1]))
    check_rule("shorten_chains", original, ["RESHAPE"])
    optimize(model := copy(original), passes=["remove_unnecessary_transpose"], fixed_shapes=True)
    assert [list(node.origin) for node in model.main] == [[0, 1, 2]]


def channel_shuffle(height, width, groups, size, **stored):
    g = GraphBuilder()
    y = g.Transpose(g.input([1, height, width, groups * size], **stored), TO_NCHW)
    y = g.Transpose(g.Reshape(y, [-1, groups, size, height, width]), [0, 2, 1, 3, 4])
    return g.model(g.Transpose(g.Reshape(y, [-1, groups * size, height, width]), TO_NHWC))


def test_channel_shuffle_is_one_transpose_of_rank_3():
    leaves = ["RESHAPE", "TRANSPOSE", "RESHAPE"]
    model = check_rule("shorten_chains", channel_shuffle(4, 5, 2, 3), leaves)
    assert list(model.main)[1].x.shape == (20, 2, 3)


@pytest.mark.parametrize(
    ("groups", "stored", "transposes"),
    [
        (2, {}, 2),
        (8, {}, 1),
        (8, {"dtype": DType.INT8, "quantization": Quantization.of(0.05, -3)}, 2),
    ],
)
def test_two_wide_transposes_beat_one_with_narrow_rows(groups, stored, transposes):
    original = channel_shuffle(28, 28, groups, 48, **stored)
    model, _ = optimized(original)
    assert kinds(model).count("TRANSPOSE") == transposes
    assert_same_results(original, model, 0)


def test_two_transposes_with_no_common_factors_stay():
    g = GraphBuilder()
    y = g.Transpose(g.Reshape(g.Transpose(g.input([2, 3]), [1, 0]), [2, 3]), [1, 0])
    check_refused("shorten_chains", g.model(y))


def test_a_shared_transpose_is_not_done_twice():
    g = GraphBuilder()
    shared = g.Transpose(g.input([4, 6]), [1, 0])
    check_refused("shorten_chains", g.model(shared, g.Reshape(shared, [2, 3, 4])))


def pixel_shuffle(g, x):
    """As PyTorch orders the channels, from NHWC to NCHW."""
    blocks = g.Reshape(g.Transpose(x, TO_NCHW), [-1, 3, 2, 2, 4, 5])
    return g.Reshape(g.Transpose(blocks, [0, 1, 4, 2, 5, 3]), [-1, 3, 8, 10])


def test_pixel_shuffle_takes_its_channel_order_into_the_convolution():
    g = GraphBuilder()
    y = pixel_shuffle(g, g.Conv2D(g.input([1, 4, 5, 2]), signed(12, 3, 3, 2), signed(12)))
    check_rule(BLOCKS, g.model(y), ["CONV_2D", "DEPTH_TO_SPACE", "TRANSPOSE"])


def test_per_channel_scales_follow_their_channels():
    g, scales = GraphBuilder(), np.linspace(0.02, 0.04, 12)
    y = g.Conv2D(
        g.input([1, 4, 5, 2], DType.INT8, Quantization.of(0.05)),
        quantized(g, signed(12, 1, 1, 2), scales),
        quantized(g, signed(12), scales * 0.05, dtype=DType.INT32),
        quantization=Quantization.of(0.1),
    )
    original = g.model(g.Transpose(pixel_shuffle(g, y), TO_NHWC))
    model, _ = optimized(original)
    assert kinds(model) == ["CONV_2D", "DEPTH_TO_SPACE"]
    assert_same_results(original, model)


def test_pixel_shuffle_with_nothing_to_take_the_channel_order_stays():
    g = GraphBuilder()
    check_refused(BLOCKS, g.model(pixel_shuffle(g, g.input([1, 4, 5, 12]))))


def test_a_grouped_convolution_cannot_reorder_its_channels():
    g = GraphBuilder()
    y = pixel_shuffle(g, g.Conv2D(g.input([1, 4, 5, 4]), signed(12, 1, 1, 2), signed(12)))
    check_refused(BLOCKS, g.model(y), "has groups")


def test_reshapes_that_spell_space_to_depth():
    g = GraphBuilder()
    y = g.Transpose(g.Reshape(g.input([1, 6, 9, 2]), [-1, 3, 3, 6]), [0, 2, 1, 3])
    check_rule(BLOCKS, g.model(g.Reshape(y, [-1, 2, 3, 18])), ["SPACE_TO_DEPTH"])


def focus(g, phases, end=6):
    x = g.input([1, 3, 6, 6])
    parts = [
        g.StridedSlice(x, [0, 0, row, column], [0, 3, 6, end], [1, 1, 2, 2], end_mask=1)
        for row, column in phases
    ]
    y = g.Transpose(g.Concatenation(*parts, axis=1), TO_NHWC)
    return g.model(g.Conv2D(y, signed(4, 3, 3, 12), signed(4)))


@pytest.mark.parametrize(
    "phases", [[(0, 0), (1, 0), (0, 1), (1, 1)], [(0, 0), (0, 1), (1, 0), (1, 1)]]
)
def test_a_stem_of_strided_slices(phases):
    check_rule(BLOCKS, focus(GraphBuilder(), phases), ["TRANSPOSE", "SPACE_TO_DEPTH", "CONV_2D"])


@pytest.mark.parametrize(
    ("phases", "end"),
    [
        ([(0, 0), (1, 0), (0, 1), (0, 1)], 6),
        ([(0, 0), (1, 1), (0, 1), (1, 0)], 6),
        ([(0, 0), (1, 0), (0, 1), (1, 1)], 4),
    ],
)
def test_slices_that_repeat_mix_or_miss_pixels_stay(phases, end):
    check_refused(BLOCKS, focus(GraphBuilder(), phases, end))


def interleaved(rows):
    g = GraphBuilder()
    halves = [g.Reshape(g.input([1, rows, 8]), [-1, rows, 8, 1]) for _ in range(2)]
    return g.model(g.Reshape(g.Concatenation(*halves, axis=3), [-1, rows, 16]))


def test_a_large_interleaving_becomes_a_transpose_and_stays_one():
    passes = ["interleave_by_transpose", "choose_layouts"]
    leaves = ["CONCATENATION", "TRANSPOSE", "RESHAPE"]
    check_rule("interleaved_join", interleaved(300), leaves, passes=passes)


def test_a_join_of_whole_rows_stays():
    g = GraphBuilder()
    halves = [g.Reshape(g.input([1, 30, 8]), [1, 30, 1, 8]) for _ in range(2)]
    original = g.model(g.Reshape(g.Concatenation(*halves, axis=2), [1, 30, 16]))
    check_refused("interleaved_join", original, "whole rows")


def test_a_transpose_moves_behind_unary_and_binary_operators():
    g = GraphBuilder()
    x, y = (g.Transpose(g.input([1, 4, 5, 3]), TO_NCHW) for _ in range(2))
    result = g.Add(g.Mul(signed(1, 3, 4, 5), g.Abs(x)), y)
    check_rule("forward_move", g.model(result), ["ABS", "MUL", "ADD", "TRANSPOSE"])


def test_a_reshape_moves_behind_unary_operators_and_mean():
    g = GraphBuilder()
    y = g.Div(2.0, g.Logistic(g.Reshape(g.input([3, 4, 4]), [1, -1, 4])))
    y = g.Mean(y, [2], keep_dims=True)
    check_rule("forward_move", g.model(y), ["LOGISTIC", "DIV", "MEAN", "RESHAPE"])


def test_a_transpose_does_not_move_to_a_larger_tensor():
    g = GraphBuilder()
    y = g.Add(g.Transpose(g.input([1, 2, 3]), [0, 2, 1]), signed(4, 3, 2))
    check_refused("forward_move", g.model(y), "more elements")


def test_mean_reads_through_a_transpose():
    g = GraphBuilder()
    y = g.Mean(g.Transpose(g.input([2, 4, 5, 3]), TO_NCHW), [2, -1])
    check_rule("mean_of_transpose", g.model(y), ["MEAN"])


def test_mean_keeps_a_transpose_that_orders_its_result():
    g = GraphBuilder()
    y = g.Mean(g.Transpose(g.input([3, 3, 3]), [2, 1, 0]), [1])
    check_refused("mean_of_transpose", g.model(y), "would need a transpose")
