import numpy as np
import pytest

from circle_rewrite.ir import DType, Value, symbol
from circle_rewrite.ops import builtin_op
from circle_rewrite.passes.cleanup.loops import drop_loop_variables, remove_dead_loop_variables
from circle_rewrite.rewrite import Session
from tests.support import GraphBuilder, check_example, check_refused, check_rule, optimized

I32 = DType.INT32


def variables(g):
    return g.input([], I32), g.input([], I32), g.input([None, 2]), g.input([1, 2])


def recurrence(start=0, limit=4, step=1, returned=(2,), both=None):
    """Collects tanh(state) + rounds in a list of 4 items. Variable 0 also counts rounds."""
    g = GraphBuilder("condition")
    rounds, index, *_ = variables(g)
    test = g.Less(index, limit)
    condition = g.graph(getattr(g, both)(g.Less(rounds, 9), test) if both else test)

    g = GraphBuilder("body")
    rounds, index, items, state = variables(g)
    following, item = g.Add(index, step), g.Tanh(state)
    head = g.Slice(items, [0, 0], g.Concatenation(g.Reshape(index, [1]), [-1]))
    tail = g.Slice(items, g.Pack(following, 0), [-1, -1])
    body = g.graph(g.Add(rounds, 1), following, g.Concatenation(head, item, tail), item)

    g = GraphBuilder()
    initial = [g.constant(0), g.constant(start), g.constant(np.ones((4, 2))), g.input([1, 2])]
    results = [Value("", value.dtype, value.shape) for value in initial]
    results[2].shape = symbol(4), 2
    subgraphs = {"cond_subgraph": condition, "body_subgraph": body}
    g.opaque(builtin_op("WHILE"), *initial, results=results, **subgraphs)
    return g.model(*(g.Neg(results[i]) for i in returned), subgraphs=subgraphs.values())


def test_a_variable_that_only_feeds_itself_goes():
    model = check_rule("drop_loop_variables", recurrence())
    assert [len(graph.inputs) for graph in model.graphs] == [1, 3, 3]


def test_a_variable_that_is_returned_stays():
    check_refused("drop_loop_variables", recurrence(returned=(0, 2)))


def test_the_list_goes_if_only_the_last_state_is_used():
    model = check_example("drop_loop_variables", recurrence(returned=(3,)))
    assert [node.kind for node in model.graphs[2]] == ["ADD", "TANH"]


def test_subgraphs_that_two_loops_share_keep_their_variables():
    model, other = recurrence(), recurrence()
    loop, second = (next(iter(each.main)) for each in (model, other))
    second.options = loop.options
    model.graphs.append(other.main)
    check_refused("drop_loop_variables", model)
    check_refused("update_list_item", model)


@pytest.mark.parametrize("how", [{}, {"start": 1, "limit": 3}])
def test_a_list_is_updated_and_keeps_its_length(how):
    check_rule("update_list_item", recurrence(**how), vary=not how)
    model, _ = optimized(recurrence(**how))
    body = [node for node in model.graphs[2] if node.kind != "RESHAPE"]
    assert [node.kind for node in body] == ["ADD", "TANH", "PACK", "DYNAMIC_UPDATE_SLICE"]
    assert body[-1].output.rank == 4  # The GPU accelerator misplaces the item at a lower rank.
    assert model.main.outputs[0].shape == (4, 2)


def test_either_term_of_the_condition_may_bound_the_counter():
    check_example("update_list_item", recurrence(both="LogicalAnd"))


@pytest.mark.parametrize("how", [{"both": "LogicalOr"}, {"limit": 5}, {"start": -1}, {"step": 2}])
def test_a_list_that_may_change_its_length_stays(how):
    check_refused("update_list_item", recurrence(**how))


def test_a_variable_goes_from_a_row_of_loops_in_one_round():
    g, subgraphs = GraphBuilder(), []
    values = [g.input([2]), g.input([2])]
    for _ in range(3):
        condition, body = GraphBuilder("condition"), GraphBuilder("body")
        index, *_ = condition.input([], I32), condition.input([2]), condition.input([2])
        results = body.Add(body.input([], I32), 1), *(body.Tanh(body.input([2])) for _ in values)
        graphs = {
            "cond_subgraph": condition.graph(condition.Less(index, 2)),
            "body_subgraph": body.graph(*results),
        }
        results = [Value("", value.dtype, value.shape) for value in results]
        g.opaque(builtin_op("WHILE"), g.constant(0), *values, results=results, **graphs)
        values, subgraphs = results[1:], [*subgraphs, *graphs.values()]
    session = Session(g.model(values[0], subgraphs=subgraphs))
    session.step = remove_dead_loop_variables, "drop_loop_variables"
    drop_loop_variables(session)
    assert [len(loop.inputs) for loop in session.model.main] == [2, 2, 2]
