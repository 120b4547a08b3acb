"""The empty intermediate tensors of LSTMs are shared."""

import numpy as np

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Activation, DType, Quantization, Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.runtime import Micro
from tests.support import GraphBuilder, assert_same_results, copy, optimized
from tests.support.int8 import int8_input, random_int8, stored
from tests.targets.micro import assert_same_bits

Q = Quantization.of


def lstm(g, x, scale):
    def state(dtype, quantization):
        value = Value("", dtype, (1, 8), quantization)
        value.is_variable = True
        return value

    weights = [stored(g, random_int8(8, 8, seed=seed), 0.01) for seed in range(8)]
    biases = [g.constant(np.zeros(8), DType.INT32, Q(0.01 * x.quantization.scale))] * 4
    states = state(DType.INT8, Q(scale)), state(DType.INT16, Q(2**-11))
    operands = [*weights, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    y = Value("", DType.INT8, x.shape, Q(scale))
    kind = builtin_op("UNIDIRECTIONAL_SEQUENCE_LSTM")
    node = g.opaque(kind, x, *operands, results=[y], activation=Activation.TANH)
    gates = (Value("", DType.FLOAT32, (0,)) for _ in range(4))
    node.intermediates = (*gates, Value("", DType.INT8, (0,), Q(scale)))
    return y


def test_alike_ones_become_one_and_other_scales_stay_apart():
    g = GraphBuilder()
    example = copy(g.model(lstm(g, lstm(g, int8_input(g, [1, 3, 8]), 0.008), 0.007)))
    model, result = optimized(example, target="tflm")
    assert "share_empty_intermediates" in {rewrite.rule for rewrite in result.rewrites}
    assert len({value for node in model.main for value in node.intermediates}) == 3
    assert Micro().arena(to_bytes(model)) < Micro().arena(to_bytes(example)) - 128
    assert_same_bits(example, model)
    assert_same_results(example, model, 0)


def test_the_mean_of_an_lstm_is_tuned_whatever_its_activation():
    g = GraphBuilder()
    example = copy(
        g.model(g.Mean(lstm(g, int8_input(g, [1, 3, 8]), 0.008), [1], quantization=Q(0.008)))
    )
    assert_same_bits(example, optimized(example, target="cortex-m4")[0])
