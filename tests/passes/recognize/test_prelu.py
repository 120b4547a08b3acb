import numpy as np
import pytest

from circle_rewrite import load
from circle_rewrite.ir import Activation, DType
from tests.support import (
    GraphBuilder,
    check_example,
    check_refused,
    check_rule,
    half,
    kinds,
    optimized,
    signed,
)

RULE = "decomposed_prelu"
SHAPE = [1, 4, 4, 4]

SPELLINGS = {
    "keras": lambda g, x, c: g.Add(g.Relu(x), g.Mul(c, g.Relu(g.Neg(x)))),
    "mtcnn": lambda g, x, c: g.Add(g.Relu(x), g.Mul(c, g.Neg(g.Relu(g.Neg(x))))),
    "abs": lambda g, x, c: g.Add(g.Mul(g.Sub(x, g.Abs(x)), c), g.Relu(x)),
    "abs, halved last": lambda g, x, c: g.Add(g.Relu(x), g.Mul(g.Mul(c, g.Sub(x, g.Abs(x))), 0.5)),
    "abs, halved first": lambda g, x, c: g.Add(g.Relu(x), g.Mul(g.Mul(g.Sub(x, g.Abs(x)), 0.5), c)),
    "abs, reversed": lambda g, x, c: g.Sub(g.Relu(x), g.Mul(g.Sub(g.Abs(x), x), c)),
    "torch": lambda g, x, c: g.Sub(g.Relu(x), g.Mul(c, g.Mul(x, -1, activation=Activation.RELU))),
    "from zero": lambda g, x, c: g.Sub(
        g.Relu(x), g.Mul(c, g.Sub(0, x, activation=Activation.RELU))
    ),
    "remainder": lambda g, x, c: g.Add(r := g.Relu(x), g.Mul(g.Sub(x, r), c)),
    "min and max": lambda g, x, c: g.Add(g.Maximum(x, 0), g.Mul(g.Minimum(x, 0), c)),
}


def example(slope, spelling="keras", shape=SHAPE, dtype=DType.FLOAT32):
    g = GraphBuilder()
    x = g.input(shape, dtype)
    is_half = slope.dtype == np.float16
    return g.model(SPELLINGS[spelling](g, x, half(g, slope) if is_half else g.constant(slope)))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling(spelling):
    model = example(signed(1, 1, 4), spelling)
    (prelu,) = check_rule(RULE, model, ["PRELU"], vary=spelling in ("keras", "torch")).main
    assert prelu.alpha.shape == (4,)
    assert kinds(optimized(model)[0]) == ["PRELU"]


def test_a_slope_for_each_pixel():
    check_example(RULE, example(signed(4, 4, 4)), ["PRELU"])


def test_one_slope_is_repeated_for_each_channel():
    (prelu,) = check_example(RULE, example(signed(1, 1, 1, 1), "abs"), ["PRELU"]).main
    assert prelu.alpha.shape == (4,)


def test_one_slope_above_rank_4_is_a_leaky_relu():
    check_example(RULE, example(signed(), shape=[1, 2, 2, 2, 3]), ["LEAKY_RELU"])


def test_a_large_float16_slope_stays_float16():
    model = example(signed(1, 1, 256).astype(np.float16), shape=[1, 2, 2, 256])
    dequantize, _ = check_rule(RULE, model, ["DEQUANTIZE", "PRELU"]).main
    assert dequantize.x.dtype is DType.FLOAT16


def test_a_small_float16_slope_loses_its_dequantize():
    check_example(RULE, example(signed(4).astype(np.float16), "abs, halved last"), ["PRELU"])


@pytest.mark.parametrize("shape", [[1, 4, 4, 1], [4, 4], [1, 4, 4, None]])
def test_a_slope_that_could_enlarge_the_input_is_left(shape):
    check_refused(RULE, example(signed(1, 1, 4), shape=shape), "enlarge")


def test_integers_are_left():
    model = example(np.arange(4, dtype=np.int32), "min and max", dtype=DType.INT32)
    check_refused(RULE, model, "int32")


def test_branches_on_different_values_are_left():
    g = GraphBuilder()
    y = g.Add(g.Relu(g.input(SHAPE)), g.Mul(g.Relu(g.Neg(g.input(SHAPE))), signed(4)))
    check_refused(RULE, g.model(y), "not the same value")


def test_the_positive_part_subtracted_is_left():
    g = GraphBuilder()
    x = g.input(SHAPE)
    check_refused(RULE, g.model(g.Sub(g.Mul(g.Relu(g.Neg(x)), signed(4)), g.Relu(x))))


@pytest.mark.parametrize("passes", [["fuse_prelu"], None])
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("mtcnn_pnet", 3),
        ("mtcnn_onet", 5),
        ("torch_superres_prelu", 6),
        ("gtcrn_micro_onnx2tf_f32", 39),
    ],
)
def test_real_models(corpus, name, count, passes):
    left = kinds(optimized(load(corpus(name)), passes=passes)[0])
    assert (left.count("PRELU"), left.count("ABS")) == (count, 0)
