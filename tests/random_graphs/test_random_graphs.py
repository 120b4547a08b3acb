from collections import Counter

import pytest

from tests.random_graphs.check import check_seed


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_random_graphs_keep_their_results(first):
    outcomes = Counter(map(check_seed, range(first, first + 50)))
    assert outcomes["passed"] >= 25, outcomes
