import pytest

from circle_rewrite import load
from circle_rewrite.ir import DType, Quantization
from tests.support import (
    GraphBuilder,
    assert_same_results,
    check_refused,
    check_rule,
    kinds,
    optimized,
    signed,
)

RULE, TO_NHWC, TO_NCHW = "work_in_nhwc", [0, 2, 3, 1], [0, 3, 1, 2]


def convolved(g, x):
    y = g.Conv2D(g.Transpose(x, TO_NHWC), signed(3, 1, 1, 3), signed(3))
    return g.Transpose(y, TO_NCHW)


def test_transposes_end_up_at_the_edges():
    g = GraphBuilder()
    x = g.Pad(g.input([1, 3, 4, 5]), [[0, 0], [0, 0], [1, 0], [0, 2]])
    y = convolved(g, g.Mul(g.Tanh(convolved(g, x)), signed(3, 1, 1)))
    leaves = ["TRANSPOSE", "PAD", "CONV_2D", "TANH", "MUL", "CONV_2D", "MEAN"]
    check_rule(RULE, g.model(g.Mean(y, [2, 3])), leaves)


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.Add(x, signed(5)),
        lambda g, x: g.Sub(g.input([4, 1]), x),
        lambda g, x: g.Concatenation(x, signed(1, 2, 4, 5), axis=1),
        lambda g, x: g.Split(2, x, num_splits=2)[1],
        lambda g, x: g.PadV2(x, [[0, 0], [1, 0], [0, 0], [0, 0]], 2.0),
        lambda g, x: g.ReduceMax(x, [3]),
    ],
)
def test_a_lone_operator_is_converted_too(build):
    g = GraphBuilder()
    model = check_rule(RULE, g.model(build(g, g.input([1, 3, 4, 5]))))
    (node,) = (node for node in model.main if node.kind not in ("TRANSPOSE", "RESHAPE"))
    assert (1, 4, 5, 3) in [value.shape for value in node.data]


def test_quantized_operators_keep_their_scales():
    g = GraphBuilder()
    x = g.input([1, 3, 4, 5], DType.INT8, Quantization.of(0.05, 3))
    check_rule(RULE, g.model(g.Add(x, x, quantization=Quantization.of(0.11))))


def test_what_is_nhwc_already_stays():
    g = GraphBuilder()
    y = g.Conv2D(g.Abs(g.input([1, 4, 5, 3])), signed(3, 1, 1, 3), signed(3))
    check_refused(RULE, g.model(g.Tanh(g.Softmax(y))))


def test_it_settles_with_the_default_passes(corpus):
    path = corpus("torch_shufflenet")
    model, _ = optimized(load(path), enable=["convert_nchw_to_nhwc"])
    assert len(kinds(model)) <= len(load(path).main)
    assert_same_results(load(path), model)
