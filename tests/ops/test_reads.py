"""What the descriptions say that an operator reads, and of its range, held to its evaluation."""

import numpy as np
import pytest

from circle_rewrite.analysis.ranges import is_never_negative, value_range
from circle_rewrite.ir import Activation, DType
from circle_rewrite.ops import DESCRIBED, GraphBuilder, evaluate, mac_count
from circle_rewrite.ops.axes import reads_of
from tests.ops.examples import EXAMPLES, Draw


def examples(name):
    d = Draw([1, *name.encode()])
    for _ in range(12):
        operands, options = EXAMPLES[name](d, name)
        d.g.emit(DESCRIBED[name], *operands, **options)
        node = d.g.nodes[-1]
        arrays = [value and d.arrays.get(value, value.array) for value in node.inputs]
        if (results := evaluate(node, arrays)) and results[0].size:
            yield d, node, arrays, results[0]


def described(trait):
    return [
        name for name in EXAMPLES if getattr(DESCRIBED[name], trait) and DESCRIBED[name].evaluate
    ]


@pytest.mark.parametrize("name", described("reads"))
def test_a_region_of_the_result_needs_nothing_outside_of_what_is_read(name):
    for d, node, arrays, result in examples(name):
        starts = [d.int(0, size - 1) for size in result.shape]
        region = [range(at, d.int(at + 1, n)) for at, n in zip(starts, result.shape, strict=True)]
        for position, reads in reads_of(node).items():
            old = arrays[position]
            parts = [
                range(size) if read.axis is None else read.needed(region[read.axis], size)
                for read, size in zip(reads, old.shape, strict=True)
            ]
            needed = tuple(slice(max(part.start, 0), max(part.stop, 0)) for part in parts)
            arrays[position] = np.full_like(old, 77 if old.dtype.kind == "f" else 0)
            arrays[position][needed] = old[needed]
        inside = tuple(slice(part.start, part.stop) for part in region)
        np.testing.assert_array_equal(evaluate(node, arrays)[0][inside], result[inside])


@pytest.mark.parametrize("name", described("bounds"))
def test_results_stay_within_the_bounds(name):
    for _, node, arrays, result in examples(name):
        data = [arrays[node.inputs.index(value)] for value in node.data]
        if result.dtype == np.float32 and not node.options.get("activation"):
            low, high = node.op.bounds(node, *((a.min(), a.max()) for a in data if a.size))
            assert low - 1e-6 <= result.min() and result.max() <= high + 1e-6


def test_ranges_follow_edits():
    g = GraphBuilder()
    x = g.input([4])
    y = g.Sub(6.0, g.Add(x, x, activation=Activation.RELU6))
    graph = g.graph(y)
    assert value_range(y) == (0, 6)
    graph.set_input(y.producer, 1, x)
    assert not is_never_negative(y)
    assert not is_never_negative(g.Abs(g.input([4], DType.INT32)))


def test_macs():
    g = GraphBuilder()
    x, ones = g.input([1, 8, 8, 4]), lambda *shape: np.ones(shape, np.float32)
    g.Conv2D(x, ones(6, 3, 3, 2), stride_h=2, stride_w=2)
    g.DepthwiseConv2D(x, ones(1, 3, 3, 8))
    g.TransposeConv([1, 16, 16, 5], ones(5, 2, 2, 4), x, stride_h=2, stride_w=2)
    g.FullyConnected(x, ones(3, 4))
    g.BatchMatMul(x, x, adj_x=True)
    g.Relu(x)
    expected = [16 * 6 * 18, 64 * 8 * 9, 256 * 20, 64 * 12, 8 * 16 * 8, 0]
    assert list(map(mac_count, g.nodes)) == expected
