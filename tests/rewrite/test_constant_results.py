import numpy as np
import pytest

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Value
from circle_rewrite.ops import builtin_op
from tests.support import GraphBuilder, assert_same_results, half, optimized, quantized, run, signed


def choice(otherwise):
    """sin(x) if x[0] < 0, and else `otherwise`."""
    first, second, g = GraphBuilder("then"), GraphBuilder("else"), GraphBuilder()
    branches = {
        "then_subgraph": first.graph(first.Sin(first.input([400]))),
        "else_subgraph": second.graph(otherwise(second, second.input([400]))),
    }
    x = g.input([400])
    result = Value("", x.dtype, x.shape)
    g.opaque(builtin_op("IF"), g.Less(g.Slice(x, [0], [1]), 0), x, results=[result], **branches)
    return g.model(g.Add(result, x), subgraphs=branches.values())


@pytest.mark.parametrize(
    ("otherwise", "leaves"),
    [
        (lambda g, x: g.Neg(g.constant(signed(400))), ["MAXIMUM"]),
        (lambda g, x: g.Tile(g.Neg(g.constant(signed(4))), [100]), ["TILE", "MAXIMUM"]),
        (lambda g, x: g.Slice(g.Concatenation(x, signed(400)), [400], [400]), ["MAXIMUM"]),
    ],
)
def test_a_branch_that_becomes_constant_still_writes_its_result(otherwise, leaves):
    example = choice(otherwise)
    model, result = optimized(example)
    assert "copy_constant_results" in {rewrite.rule for rewrite in result.rewrites}
    assert [node.kind for node in model.graphs[2]] == leaves
    assert_same_results(example, model)
    assert to_bytes(optimized(model)[0]) == to_bytes(model)


@pytest.mark.parametrize(
    "result",
    [
        lambda g: g.Reshape(half(g, signed(2, 80)), [80, 2]),
        lambda g: g.Transpose(half(g, signed(2, 80)), [1, 0]),
        lambda g: g.Mul(half(g, signed(2, 80)), 1.0),
        lambda g: g.Dequantize(g.Reshape(quantized(g, signed(160), 0.03), [80, 2])),
    ],
)
def test_an_output_that_becomes_packed_weights_is_still_written_by_xnnpack(result):
    g = GraphBuilder()
    example = g.model(result(g), g.Tanh(g.input([3])))
    model, _ = optimized(example)
    assert [node.kind for node in model.main] == ["DEQUANTIZE", "MAXIMUM", "TANH"]
    expected, actual = (run(each, signed(3), delegate=True)[0] for each in (example, model))
    np.testing.assert_array_equal(actual, expected)
    assert to_bytes(optimized(model)[0]) == to_bytes(model)
