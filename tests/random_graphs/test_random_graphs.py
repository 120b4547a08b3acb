from collections import Counter

import pytest

from circle_rewrite.ir import DType, Quantization
from tests.random_graphs.check import check_seed
from tests.support import GraphBuilder, check_default, kinds, optimized


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs_keep_their_results(first):
    outcomes = Counter(map(check_seed, range(first, first + 50)))
    assert outcomes["passed"] >= 25, outcomes


def test_a_shape_that_only_a_merge_proves_is_used_in_the_first_run():
    g = GraphBuilder()
    y = g.Tanh(g.Reshape(g.Reshape(g.input([None, 1]), [-1, 2]), [-1, 1]))
    assert kinds(optimized(g.model(y))[0]) == ["TANH"]


def test_no_layout_moves_through_an_add_that_wraps():
    g = GraphBuilder()
    x = g.Transpose(g.input([3, 6, 3], DType.INT8, Quantization.of(0.02)), [2, 0, 1])
    y = g.Add(x, x, quantization=Quantization.of(8e-5))
    check_default(g.model(g.Transpose(y, [1, 2, 0])))
