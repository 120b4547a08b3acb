from collections import Counter

import pytest

from tests.random_graphs.check import check_seed
from tests.support import GraphBuilder, kinds, optimized


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs_keep_their_results(first):
    outcomes = Counter(map(check_seed, range(first, first + 50)))
    assert outcomes["passed"] >= 25, outcomes


def test_a_shape_that_only_a_merge_proves_is_used_in_the_first_run():
    g = GraphBuilder()
    y = g.Tanh(g.Reshape(g.Reshape(g.input([None, 1]), [-1, 2]), [-1, 1]))
    assert kinds(optimized(g.model(y))[0]) == ["TANH"]
