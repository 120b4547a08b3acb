"""Known answers for subtraction and transposes, under the default pipeline."""

import pytest

from circle_rewrite.ir import Activation, DType, Quantization
from tests.support import check_default, model_of, signed

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
INT8 = DType.INT8, Quantization.of(0.05, -3)


def sub_const_keeps_activation(g):
    return g.Sub(g.input([1, 4, 5, 3]), signed(3), activation=Activation.RELU)


def sub_const_shared(g):
    x, c = g.input([2, 6]), g.constant(signed(6))
    return [g.Sub(x, c), g.Mul(x, c)]


def sub_const_on_the_left(g):
    return g.Sub(signed(6), g.input([2, 6]))


def sub_const_int8_minimum(g):
    c = g.constant([-128, -1, 0, 127], DType.INT8, Quantization.of(0.02))
    return g.Sub(g.input([2, 4], *INT8), c, quantization=Quantization.of(0.08, 7))


def transposes_are_the_whole_model(g):
    return g.Transpose(g.Transpose(g.input([1, 4, 5, 3]), TO_NCHW), TO_NHWC)


def transposes_cancel(g):
    return g.Tanh(transposes_are_the_whole_model(g))


def transposes_do_not_commute(g):
    return g.Transpose(g.Transpose(g.input([3, 3, 3]), [1, 0, 2]), [0, 2, 1])


def transpose_first_is_an_output(g):
    first = g.Transpose(g.input([1, 4, 5, 3]), TO_NCHW)
    return [first, g.Tanh(g.Transpose(first, TO_NHWC))]


def transposes_int8(g):
    return g.Transpose(g.Transpose(g.input([2, 3, 4, 5], *INT8), TO_NCHW), [1, 0, 3, 2])


MOST_OPERATORS = {
    sub_const_keeps_activation: 1,
    sub_const_shared: 2,
    sub_const_on_the_left: 1,
    sub_const_int8_minimum: 1,
    transposes_are_the_whole_model: 1,
    transposes_cancel: 1,
    transposes_do_not_commute: 1,
    transpose_first_is_an_output: 2,
    transposes_int8: 1,
}


@pytest.mark.parametrize("build", MOST_OPERATORS)
def test_known_answer(build):
    assert len(check_default(model_of(build))) <= MOST_OPERATORS[build]
