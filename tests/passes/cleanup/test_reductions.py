import pytest

from circle_rewrite.ir import DType
from tests.passes.cleanup.helpers import I8
from tests.support import check_refused, check_rule, model_of

CUBE = [3, 3, 3, 3]


@pytest.mark.parametrize(
    ("reduce", "first", "second", "leaves"),
    [
        ("Mean", False, False, ["MEAN"]),
        ("Mean", True, False, ["MEAN", "RESHAPE"]),
        ("Sum", False, True, ["SUM", "RESHAPE"]),
        ("ReduceMax", True, True, ["REDUCE_MAX"]),
    ],
)
def test_the_second_axes_count_what_the_first_left(reduce, first, second, leaves):
    def compute(g, x):
        operator = getattr(g, reduce)
        return operator(operator(x, [1], keep_dims=first), [2], keep_dims=second)

    check_rule("merge_reductions", model_of(compute, CUBE), leaves, vary=first == second)


def test_different_reductions_stay():
    example = model_of(lambda g, x: g.Sum(g.ReduceMax(x, [0]), [0]), CUBE)
    check_refused("merge_reductions", example, "different")


@pytest.mark.parametrize(("kind", "because"), [(I8, "quantized"), ((DType.INT32,), "rounds")])
def test_integer_means_round_twice_and_stay(kind, because):
    def compute(g, x):
        same = {"quantization": x.quantization}
        return g.Mean(g.Mean(x, [0], **same), [0], **same)

    check_refused("merge_reductions", model_of(compute, (CUBE, *kind)), because)


def test_a_reshape_becomes_keep_dims():
    example = model_of(lambda g, x: g.Reshape(g.Sum(x, [1]), [-1, 1, 3]), [3, 3, 3])
    check_rule("reshape_into_keep_dims", example, ["SUM"])


def test_another_reshape_stays():
    example = model_of(lambda g, x: g.Reshape(g.Sum(x, [1]), [3, 3, 1]), [3, 3, 3])
    check_refused("reshape_into_keep_dims", example, "that shape")


@pytest.mark.parametrize("shape", [[1, 256, 256, 3], [1, None, 8, 3]])
@pytest.mark.parametrize("reduce", ["Mean", "Sum"])
def test_a_sum_that_may_be_long_stays_in_two_stages(reduce, shape):
    example = model_of(lambda g, x: getattr(g, reduce)(getattr(g, reduce)(x, [1]), [1]), shape)
    check_refused("merge_reductions", example, "less precise")
