"""`cr.edit`, `Model.clone`, and the checks of `cr.save`."""

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite.formats import to_bytes
from circle_rewrite.rewrite import Pass
from tests.support import kinds, model_of, run, signed


@pytest.fixture
def model():
    def classify(g, x):
        return g.Softmax(g.FullyConnected(g.Exp(x), signed(3, 4), signed(3)))

    return cr.load(to_bytes(model_of(classify, [2, 4])))


def test_weights_change_and_a_node_goes(model):
    x, (_, dense, softmax), copy = signed(2, 4), model.main, model.clone()
    before = to_bytes(copy)
    with cr.edit(model) as b:
        b.replace(dense.bias, b.constant(dense.bias.array * 2))
        b.replace(softmax.output, softmax.inputs[0])
    assert kinds(model) == ["EXP", "FULLY_CONNECTED"]
    assert model.main.outputs[0].name == "output_0"
    np.testing.assert_allclose(run(model, x)[0], np.exp(x) @ signed(3, 4).T + 2 * signed(3), 1e-5)
    assert to_bytes(copy) == before


def test_new_nodes_read_what_they_replace_and_run_in_order(model):
    x, expected = signed(2, 4), run(model, -signed(2, 4))[0]
    with cr.edit(model) as b:
        b.replace(model.main.inputs[0], b.Neg(model.main.inputs[0]))
    assert kinds(model)[:2] == ["NEG", "EXP"]
    np.testing.assert_array_equal(run(model, x)[0], expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda b, exp, dense: b.replace(dense.bias, b.constant(signed(4))),
        lambda b, exp, dense: b.replace(exp.output, b.Cast(exp.x, dtype=cr.DType.INT32)),
        lambda b, exp, dense: b.Add(exp.output, dense.output),
        lambda b, exp, dense: b.replace(exp.x, exp.output),
        lambda b, exp, dense: b.replace(exp.output, cr.GraphBuilder().input([2, 4])),
    ],
    ids=["shape", "type", "operands", "cycle", "foreign"],
)
def test_a_wrong_edit_raises_and_changes_nothing(model, change):
    before, (exp, dense, _) = to_bytes(model), model.main
    with pytest.raises(cr.Error), cr.edit(model) as b:
        b.replace(dense.filter, b.constant(-dense.filter.array))
        change(b, exp, dense)
    assert to_bytes(model) == before


def test_any_exception_leaves_the_model_as_it_was(model):
    before = to_bytes(model)
    with pytest.raises(KeyError), cr.edit(model):
        model.main.outputs[0].name = "other"
        raise KeyError
    assert to_bytes(model) == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda graph, dense: graph.remove(dense.x.producer),
        lambda graph, dense: graph.move(dense),
        lambda graph, dense: setattr(dense.filter, "shape", (3, 400)),
        lambda graph, dense: graph.set_input(dense, 0, cr.Value("v", cr.DType.FLOAT32, (2, 4))),
        lambda graph, dense: dense.inputs.reverse(),
    ],
    ids=["producer", "order", "shape", "no data", "operands"],
)
def test_save_refuses_a_broken_graph(model, damage, tmp_path):
    damage(model.main, list(model.main)[1])
    with pytest.raises(cr.ModelError, match="broken"):
        cr.save(model, tmp_path / "out.tflite")
    assert not list(tmp_path.iterdir())


def test_a_path_is_not_a_model():
    with pytest.raises(cr.UsageError, match="call load"):
        cr.optimize("model.tflite")


def test_a_pass_gets_its_options_and_can_run_the_model(model):
    seen, own = [], Pass("look", "Looks.")

    @own.model_step
    def look(session):
        seen.append((session.options.timeout, session.run(signed(2, 4))[0].shape))

    cr.optimize(model, rules=[own], timeout=77)
    assert seen[0] == (77, (2, 3))


def test_a_step_cannot_edit_outside_a_transaction(model):
    own = Pass("meddle", "Meddles.")
    own.graph_step(lambda rewriter: rewriter.graph.move(list(rewriter.graph)[-1]))
    with pytest.raises(cr.RewriteError, match="outside a transaction"):
        cr.optimize(model, rules=[own])
