"""Removes operators, tensors and subgraphs that no output depends on.

Buffers need no step: a file only gets those that a tensor still has.
"""

from circle_rewrite.ir import Node
from circle_rewrite.ir.graph import is_unused
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops.propagation import PLAIN_CALLS
from circle_rewrite.rewrite import Pass, Rewriter, Session

remove_dead_code = Pass(
    "remove_dead_code", "Operators, tensors and subgraphs that nothing needs are removed."
)

_RUN_BY_NAME = "VALIDATION:"
"""LiteRT's mini-benchmark looks for subgraphs whose name starts like this."""


@remove_dead_code.graph_step
def remove_dead_nodes(rewriter: Rewriter) -> None:
    """An operator without effects whose results are not used → nothing"""
    for node in reversed(list(rewriter.graph)):
        if node.graph and is_unused(node) and _is_harmless(node):
            with rewriter.transaction(node) as edit:
                edit.remove(node)


def _is_harmless(node: Node) -> bool:
    if node.kind in PLAIN_CALLS and not node.pinned:
        return not any(inner.has_effects for graph in node.subgraphs for inner in graph)
    return not node.has_effects


@remove_dead_code.graph_step
def remove_dead_tensors(rewriter: Rewriter) -> None:
    """A tensor that nothing refers to → nothing"""
    graph = rewriter.graph
    if dead := [value for value in graph.unused if not value.is_output]:
        with rewriter.transaction(dead[0].name) as edit:
            edit.update(graph, unused=[value for value in graph.unused if value.is_output])


@remove_dead_code.model_step
def remove_dead_subgraphs(session: Session) -> None:
    """A subgraph that no signature names and no operator calls → nothing"""
    model = session.model
    if len(model.graphs) == 1:
        return
    by_name = [graph for graph in model.graphs if graph.name.startswith(_RUN_BY_NAME)]
    live = reachable([*model.entry_graphs(), *by_name])
    dead = [graph for graph in model.graphs if graph not in live]
    if dead and not any(may_call_by_number(node) for graph in live for node in graph):
        with session.transaction(dead[0].name) as edit:
            edit.set_graphs([graph for graph in model.graphs if graph in live])


def may_call_by_number(node: Node) -> bool:
    """A custom operator's options are bytes that may hold the index of a subgraph."""
    return node.op.is_custom and not node.kind.startswith("Flex")
