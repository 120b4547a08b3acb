"""LiteRT's planner may let an operator overwrite a tensor that is still needed."""

import numpy as np
import pytest

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, Quantization
from circle_rewrite.rewrite.litert_workarounds.overwrites import overwrites
from tests.support import GraphBuilder, assert_same_results, kinds, optimized, run, signed


def residual(between, shape=(4, 8), dtype=DType.FLOAT32, writer="Sub"):
    """v is computed in place, and is read again after `writer` has had a reshape of it."""
    g = GraphBuilder()
    v = g.Add(g.Minimum(g.input([int(np.prod(shape))], dtype), 99), 1)
    operand = between(g, g.Reshape(v, list(shape)))
    w = g.Softmax(operand) if writer == "Softmax" else g.Sub(3, operand)
    return g.model(g.Pack(w, w), g.Maximum(v, 0))


def needless(g, x):
    return g.Minimum(x, x)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"writer": "Softmax"},
        {"shape": (2, 2, 2, 2, 2, 2)},
        {"shape": (), "dtype": DType.INT64},
    ],
)
def test_a_rewrite_never_leaves_a_tensor_to_be_overwritten(how):
    example, passes = residual(needless, **how), ["remove_identities"]
    model, result = optimized(example, passes=passes)
    assert result.rewrites[-1].rule == "copy_before_overwriting"
    assert_same_results(example, model)


def test_the_copy_stays_in_a_second_run():
    passes = ["remove_identities"]
    model, _ = optimized(residual(needless, writer="Softmax"), passes=passes)
    assert kinds(model).count("MAXIMUM") == 2
    assert to_bytes(optimized(model, passes=passes)[0]) == to_bytes(model)


def test_quantized_numbers_are_copied_exactly():
    g = GraphBuilder()
    same = {"quantization": Quantization.of(0.5, 3)}
    v = g.Reshape(g.ReverseV2(g.input([12], DType.INT8, **same), [0]), [3, 4])
    total = g.Add(g.Slice(g.Reshape(v, [12]), [0], [12]), g.input([12], DType.INT8, **same), **same)
    example = g.model(g.ReverseV2(total, [0]), g.ReverseV2(v, [0, 1]))
    model, _ = optimized(example, passes=["remove_unnecessary_slice"])
    assert "MAXIMUM" in kinds(model)
    assert_same_results(example, model)


def test_nothing_is_copied_when_the_other_reader_comes_first():
    g = GraphBuilder()
    v = g.Add(g.Tanh(g.input([3, 4])), 1.0)
    assert not list(overwrites(g.model(g.Neg(v), g.Tanh(g.Add(g.Reshape(v, [12]), 1.0))).main))


def test_an_input_with_the_fault_is_reported():
    _, result = optimized(residual(lambda g, x: x), passes=[])
    assert any("may overwrite" in note for note in result.notes)


def test_every_graph_that_the_interpreter_gets_wrong_is_found():
    rng, found = np.random.default_rng(0), 0
    for _ in range(60):
        g = GraphBuilder()
        values = {g.Neg(g.input([6])): -signed(6)}
        for _ in range(7):
            value = list(values)[-int(rng.integers(1, min(len(values), 2) + 1))]
            if rng.random() < 0.5:
                values[g.Reshape(value, [6])] = values[value]
            else:
                values[g.Add(value, 1)] = values[value] + 1
        ends = [value for value in values if not any(value in n.inputs for n in g.nodes)]
        model = g.model(g.Pack(*ends))
        is_right = np.allclose(run(model, signed(6))[0], [values[value] for value in ends])
        suspected = bool(list(overwrites(model.main)))
        assert is_right or suspected
        found += suspected
    assert 0 < found < 60
