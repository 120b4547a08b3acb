import numpy as np
import pytest

from circle_rewrite.ir import DType, Quantization
from circle_rewrite.rewrite import Rewriter, Session
from circle_rewrite.rewrite.aliasing import copy_before_overwriting, overwrites_in_use, pin_copies
from tests.support import GraphBuilder, copy, kinds, run, signed

SOURCES = {
    "written in place": lambda g, x: g.Add(g.Tanh(x), 1.0),
    "a reshape": lambda g, x: g.Reshape(g.Tanh(x), [-1, 2]),
}
WRITERS = {
    "ADD": lambda g, x: g.Add(x, 1.0),
    "SUB": lambda g, x: g.Sub(1.0, x),
    "MUL": lambda g, x: g.Mul(x, 2.0),
    "DIV": lambda g, x: g.Div(x, 2.0),
    "SOFTMAX": lambda g, x: g.Softmax(x),
}


def guarded(model):
    model = copy(model)
    copy_before_overwriting(Rewriter(Session(model), model.main, 0))
    return copy(model)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_later_reader_gets_the_right_numbers(source, writer):
    g = GraphBuilder()
    t = SOURCES[source](g, g.input([None, 4]))
    y = g.Tanh(WRITERS[writer](g, g.Reshape(t, [-1])))
    model = guarded(g.model(y, g.Neg(t)))
    x = signed(3, 4)
    expected = np.tanh(x) + (source == "written in place")
    np.testing.assert_allclose(-run(model, x)[1].ravel(), expected.ravel(), atol=1e-6)
    assert kinds(model).count("MAXIMUM") == 1
    assert not list(overwrites_in_use(model.main))
    pin_copies(model.main)
    assert [node.kind for node in model.main if node.pinned] == ["MAXIMUM"]


def test_quantized_numbers_are_copied_exactly():
    g = GraphBuilder()
    same = {"quantization": Quantization.of(0.5, 3)}
    t = g.Reshape(g.ReverseV2(g.input([12], DType.INT8, **same), [0]), [3, 4])
    flat = g.Reshape(t, [12])
    doubled = g.Add(flat, g.input([12], DType.INT8, **same), **same)
    model = guarded(g.model(g.ReverseV2(doubled, [0]), g.ReverseV2(t, [0, 1])))
    x = np.arange(12, dtype=np.int8)
    total, untouched = run(model, x, np.full(12, 5, np.int8))
    assert (total.tolist(), untouched.ravel().tolist()) == ((x + 2).tolist(), x.tolist())


def test_nothing_is_copied_where_the_planner_counts_the_readers():
    g = GraphBuilder()
    t = g.Tanh(g.input([3, 4]))
    model = g.model(g.Tanh(g.Add(g.Reshape(t, [12]), 1.0)), g.Neg(t))
    x = signed(3, 4)
    np.testing.assert_allclose(-run(model, x)[1], np.tanh(x), atol=1e-6)
    assert kinds(guarded(model)) == kinds(model)


def test_nothing_is_copied_when_the_other_reader_comes_first():
    g = GraphBuilder()
    t = g.Add(g.Tanh(g.input([3, 4])), 1.0)
    model = g.model(g.Neg(t), g.Tanh(g.Add(g.Reshape(t, [12]), 1.0)))
    assert kinds(guarded(model)) == kinds(model)
