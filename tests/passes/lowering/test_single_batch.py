import numpy as np
import pytest

from circle_rewrite import ModelError
from tests.support import GraphBuilder, check_refused, optimized, run, signed

RULE, PASS = "fix_batch_at_one", ["dynamic_batch_to_single_batch"]


def test_only_the_first_dimension_is_fixed():
    g = GraphBuilder()
    original, x = g.model(g.Tanh(g.input([None, None, 3]))), signed(1, 4, 3)
    model, _ = optimized(original, passes=PASS)
    assert [value.declared.signature for value in model.main.values()] == [(1, -1, 3)] * 2
    np.testing.assert_array_equal(run(model, x), run(original, x))


def test_a_fixed_batch_stays():
    g = GraphBuilder()
    check_refused(RULE, g.model(g.Tanh(g.input([4, 3]))))


def test_an_operator_that_needs_more_is_named():
    g = GraphBuilder()
    with pytest.raises(ModelError, match="batch of 1: RESHAPE"):
        optimized(g.model(g.Reshape(g.input([None, 3]), [2, 3])), passes=PASS)
