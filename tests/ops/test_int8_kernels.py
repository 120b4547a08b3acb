"""The int8 arithmetic of the descriptions, against TFLite Micro's kernels."""

import numpy as np
import pytest

from circle_rewrite.analysis.tables import EVERY_INT8, chains_to, table_on_any_micro
from circle_rewrite.ir import Activation, DType
from circle_rewrite.ops import GraphBuilder
from tests.support.int8 import Q, int8_input, stored
from tests.targets.micro import on_micro


def _scale(rng):
    return Q(10 ** rng.uniform(-2.3, -0.5), rng.integers(-128, 128))


def _row(g, rng):
    return g.constant(rng.integers(-128, 128, 4), DType.INT8, _scale(rng))


def _binary(spelling):
    def make(g, x, rng):
        operands = [x, _row(g, rng)][:: rng.choice([1, -1])]
        fused = {"activation": Activation(rng.integers(4))} if len(spelling) == 3 else {}
        return getattr(g, spelling)(*operands, quantization=_scale(rng), **fused)

    return make


def _unary(spelling, quantization=None):
    return lambda g, x, rng: getattr(g, spelling)(x, quantization=quantization or _scale(rng))


def _float_island(g, x, rng):
    root = g.Sqrt(g.Add(g.Abs(g.Dequantize(x)), 0.3))
    return g.Quantize(g.Mul(g.Rsqrt(root), 1.7), dtype=DType.INT8, quantization=_scale(rng))


CASES = {
    **{name: _binary(name) for name in ("Add", "Sub", "Mul", "SquaredDifference", "Maximum")},
    **{name: _unary(name) for name in ("Abs", "Relu", "Relu6", "HardSwish", "Quantize")},
    "Logistic": _unary("Logistic", Q(1 / 256, -128)),
    "Tanh": _unary("Tanh", Q(1 / 128)),
    "LeakyRelu": lambda g, x, rng: g.LeakyRelu(x, alpha=rng.uniform(), quantization=_scale(rng)),
    "PRelu": lambda g, x, rng: g.PRelu(x, _row(g, rng), quantization=_scale(rng)),
    "float": _float_island,
}


@pytest.mark.parametrize("name", CASES)
def test_every_entry_is_the_kernels(name):
    g, rng = GraphBuilder(), np.random.default_rng(0)
    results = [CASES[name](g, g.input([256, 4], DType.INT8, _scale(rng)), rng) for _ in range(40)]
    model = g.model(*results)
    (outputs,) = on_micro([(model, [np.repeat(EVERY_INT8[:, None], 4, 1)] * len(results))])
    for result, output in zip(results, outputs, strict=True):
        table = table_on_any_micro(list(chains_to(result.producer))[-1])
        np.testing.assert_array_equal(np.broadcast_to(table, output.shape), output)


def test_a_chain_stops_at_a_value_that_others_read():
    g = GraphBuilder()
    x = int8_input(g, [8])
    first = g.Abs(x, quantization=Q(0.1))
    gate = g.Logistic(first, quantization=Q(1 / 256, -128))
    product = g.Mul(first, gate, quantization=Q(0.1))
    g.model(product, first)
    assert [(c.source, len(c.nodes)) for c in chains_to(product.producer)] == [(first, 2)]


@pytest.mark.parametrize(
    "compute",
    [
        lambda g, x: g.Mul(x, stored(g, [[1], [2]], 0.1), quantization=Q(0.1)),
        lambda g, x: g.LeakyRelu(x, alpha=-0.5, quantization=Q(0.1)),
        lambda g, x: g.Relu(x, quantization=Q(1e-12)),
        lambda g, x: g.Quantize(g.Sqrt(g.Dequantize(x)), dtype=DType.INT8, quantization=Q(0.1)),
        lambda g, x: g.Sub(x, stored(g, 1, 0.1), quantization=Q(0.3)),
    ],
    ids=["constant along rows", "negative slope", "overflow", "NaN", "releases differ"],
)
def test_no_table_where_the_bits_are_not_certain(compute):
    g = GraphBuilder()
    (result,) = g.model(compute(g, int8_input(g, [2, 8]))).main.outputs
    assert table_on_any_micro(list(chains_to(result.producer))[-1]) is None


def test_a_table_stands_where_releases_only_differ_on_the_way():
    g = GraphBuilder()
    unsure = g.Sub(int8_input(g, [2, 8]), stored(g, 1, 0.1), quantization=Q(0.3))
    (result,) = g.model(g.Minimum(unsure, stored(g, -100, 0.3), quantization=Q(0.3))).main.outputs
    assert table_on_any_micro(list(chains_to(result.producer))[-1]) is not None
