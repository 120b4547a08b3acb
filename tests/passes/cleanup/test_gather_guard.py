import numpy as np
import pytest

from circle_rewrite.ir import DType
from tests.support import check_refused, kinds, model_of, optimized, run, signed

GUARDS = [
    lambda g, i, n: g.FloorMod(g.Add(i, n), n),
    lambda g, i, n: g.Select(g.Less(i, 0), g.Add(i, n), i),
]


def guarded(guard, size):
    return model_of(lambda g, x, i: g.Gather(x, guard(g, i, size)), [5, 2], ([3], DType.INT32))


@pytest.mark.parametrize("guard", GUARDS)
def test_the_guard_only_goes_on_request(guard):
    example = guarded(guard, 5)
    assert "unguarded_gather" not in {rewrite.rule for rewrite in optimized(example)[1].rewrites}
    model, _ = optimized(example, passes=["remove_gather_guard"])
    x, indices = signed(5, 2), np.array([4, 0, 2], np.int32)
    assert kinds(model) == ["GATHER"]
    np.testing.assert_array_equal(run(model, x, indices)[0], x[indices])


def test_a_wrap_around_another_size_stays():
    check_refused("unguarded_gather", guarded(GUARDS[0], 3), "another size")
