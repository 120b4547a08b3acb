"""Removes the variables of a WHILE that no result depends on."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from circle_rewrite.ir import Graph, Node, Value
from circle_rewrite.passes.cleanup.dead_code import may_call_by_number
from circle_rewrite.passes.shared.patterns import nodes_of
from circle_rewrite.rewrite import Pass, Rewriter, Session
from circle_rewrite.rewrite.operators import While

remove_dead_loop_variables = Pass(
    "remove_dead_loop_variables", "A WHILE drops the variables that only feed themselves."
)

Item = TypeVar("Item")


def private_loops(session: Session) -> Iterator[tuple[Rewriter, Node]]:
    """The loops whose subgraphs nothing else can run."""
    model = session.model
    if len(model.graphs) == 1 or any(map(may_call_by_number, model.nodes())):
        return
    callers = model.callers()
    callers.update(model.entry_graphs())
    for rewriter in session.rewriters():
        for loop in nodes_of(While, rewriter.graph):
            is_private = callers[loop.cond_subgraph] == callers[loop.body_subgraph] == 1
            if is_private and None not in loop.inputs:
                yield rewriter, loop


@remove_dead_loop_variables.model_step
def drop_loop_variables(session: Session) -> None:
    """while(a, b) → while(a), if neither the condition, a, nor a user of the loop needs b"""
    # Last first, since a variable that goes may be all that needed one of the loop before.
    for rewriter, loop in reversed(list(private_loops(session))):
        live = sorted(_live_variables(loop))
        if not 0 < len(live) < len(loop.inputs):
            continue
        condition, body = loop.cond_subgraph, loop.body_subgraph
        with rewriter.transaction(loop) as edit:
            smaller = loop.copy(_only(loop.inputs, live))
            edit.insert([smaller], loop)
            for result in _only(loop.outputs, live):
                smaller.add_output(result.copy())
                edit.replace(result, smaller.outputs[-1])
            edit.remove(loop)
            edit.set_interface(condition, _only(condition.inputs, live), condition.outputs)
            edit.set_interface(body, _only(body.inputs, live), _only(body.outputs, live))
            edit.remove_if_unused(body)


def _only(values: Sequence[Item], positions: list[int]) -> list[Item]:
    return [values[position] for position in positions]


def _live_variables(loop: Node) -> set[int]:
    body: Graph = loop.body_subgraph
    positions = {value: position for position, value in enumerate(body.inputs)}
    pending = [value for node in body if node.has_effects for value in node.operands]
    for carried, *readers in zip(body.inputs, loop.outputs, loop.cond_subgraph.inputs, strict=True):
        if any(value.uses or value.is_output for value in readers):
            pending.append(carried)
    needed: set[Value] = set()
    while pending:
        if (value := pending.pop()) in needed:
            continue
        needed.add(value)
        if value in positions:
            pending.append(body.outputs[positions[value]])
        elif value.producer:
            pending += value.producer.operands
    return {position for value, position in positions.items() if value in needed}
