from functools import reduce

import numpy as np

from circle_rewrite.ir import DType
from tests.passes.cleanup.helpers import check_cleaned
from tests.support import check_refused, cut, kinds, model_of, optimized, run


def test_work_on_each_row_is_done_on_the_whole():
    def compute(g, indices, weights):
        rows = [g.OneHot(cut(g, indices, i), 8, g.constant(1.0), 0.0, axis=-1) for i in range(8)]
        scaled = [g.Mul(g.Reshape(row, [1, 8]), cut(g, weights, i)) for i, row in enumerate(rows)]
        return g.Pack(*scaled)

    example = model_of(compute, ([8], DType.INT32), [8])
    check_cleaned(example, ["ONE_HOT", "RESHAPE", "RESHAPE", "MUL"], "operator_after_pack")


def test_a_shared_operand_is_not_repeated():
    def compute(g, shared, *rows):
        return g.Pack(*(g.Sub(shared, row) for row in rows))

    example = model_of(compute, [8, 8], *[[8]] * 8)
    check_cleaned(example, ["PACK", "RESHAPE", "SUB"], "operator_after_pack")


def test_one_unlike_operator_keeps_them_all():
    def compute(g, *rows):
        return g.Pack(*(g.Mul(row, row, activation=int(row is rows[5])) for row in rows))

    check_refused("operator_after_pack", model_of(compute, *[[3]] * 8), "not all alike")


def total(g, *terms):
    return reduce(g.Add, terms)


def test_a_long_sum_is_cut_where_its_terms_would_take_much_memory():
    check_cleaned(model_of(total, *[[256]] * 31), ["ADD_N", "ADD_N"], "long_sum")


def test_short_large_or_broadcasting_sums_stay():
    check_refused("long_sum", model_of(total, *[[3]] * 7), "short")
    check_refused("long_sum", model_of(total, *[[999]] * 9), "small")
    check_refused("long_sum", model_of(total, *[[3], [1]] * 5))


def test_a_sum_keeps_the_order_of_its_terms():
    def compute(g, *terms):
        return g.Add(reduce(lambda so_far, term: g.Add(term, so_far), terms), g.Add(*terms[:2]))

    example = model_of(compute, *[[2]] * 9)
    model, _ = optimized(example, passes=["fuse_long_sums"])
    terms = [np.full(2, term, np.float32) for term in [1e8, -1e8, *[1] * 7]]
    assert kinds(model) == ["ADD", "ADD_N"]
    np.testing.assert_array_equal(run(model, *terms), [[7, 7]])
