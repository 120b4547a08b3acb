from itertools import permutations

import numpy as np

from circle_rewrite.ir import DType, Quantization
from tests.support import GraphBuilder, check_refused, check_rule, kinds, optimized, run, signed

RULE = "merge_transposes"
TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


def test_inverse_permutations_vanish():
    g = GraphBuilder()
    y = g.Tanh(g.Transpose(g.Transpose(g.input([1, 4, 5, 3]), TO_NCHW), TO_NHWC))
    check_rule(RULE, g.model(y), ["TANH"])


def test_all_576_pairs_of_rank_4():
    pairs = [
        (first, second) for first in permutations(range(4)) for second in permutations(range(4))
    ]
    g = GraphBuilder()
    x = g.input([3, 3, 3, 3])
    results = [g.Transpose(g.Transpose(x, first), second) for first, second in pairs]
    model, _ = optimized(g.model(*results), passes=["remove_redundant_transpose"])
    numbers = signed(3, 3, 3, 3)
    assert len(kinds(model)) == 576
    for (first, second), actual in zip(pairs, run(model, numbers), strict=True):
        np.testing.assert_array_equal(actual, numbers.transpose(first).transpose(second))


def test_negative_axes():
    g = GraphBuilder()
    y = g.Transpose(g.Transpose(g.input([3, 3, 3]), [-2, 0, -1]), [0, -1, 1])
    check_rule(RULE, g.model(y), ["TRANSPOSE"])


def test_both_names_survive_when_the_transposes_are_the_whole_model():
    g = GraphBuilder()
    y = g.Transpose(g.Transpose(g.input([1, 4, 5, 3]), TO_NCHW), TO_NHWC)
    graph = check_rule(RULE, g.model(y), ["RESHAPE"]).main
    assert [value.name for value in (*graph.inputs, *graph.outputs)] == ["input_0", "output_0"]


def test_the_first_stays_for_an_output():
    g = GraphBuilder()
    first = g.Transpose(g.input([1, 4, 5, 3]), TO_NCHW)
    check_rule(RULE, g.model(first, g.Tanh(g.Transpose(first, TO_NHWC))), ["TRANSPOSE", "TANH"])


def test_int8_keeps_scale_and_zero_point():
    g = GraphBuilder()
    quantization = Quantization.of(0.05, -3)
    x = g.input([2, 3, 4, 5], DType.INT8, quantization)
    model = check_rule(
        RULE, g.model(g.Transpose(g.Transpose(x, TO_NCHW), [1, 0, 3, 2])), ["TRANSPOSE"]
    )
    (node,) = model.main
    assert (node.output.quantization, node.version) == (quantization, 2)


def test_a_change_of_scale_is_left():
    g = GraphBuilder()
    x = g.input([2, 3], DType.INT8, Quantization.of(0.05, -3))
    y = g.Transpose(g.Transpose(x, [1, 0]), [1, 0], quantization=Quantization.of(0.1))
    check_refused(RULE, g.model(y), "quantized differently")


def test_a_computed_permutation_is_left():
    g = GraphBuilder()
    y = g.Transpose(g.Transpose(g.input([3, 3]), g.input([2], DType.INT32)), [1, 0])
    check_refused(RULE, g.model(y), "not a constant")
