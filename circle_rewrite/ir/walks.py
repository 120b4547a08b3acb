"""Following calls and operands."""

from collections.abc import Container, Iterable
from itertools import pairwise

from circle_rewrite.ir.graph import Graph
from circle_rewrite.ir.node import Node
from circle_rewrite.ir.value import Value


def reachable(roots: Iterable[Graph]) -> set[Graph]:
    """These graphs, and all that they call."""
    found, pending = set(), list(roots)
    while pending:
        if (graph := pending.pop()) not in found:
            found.add(graph)
            pending += [callee for node in graph for callee in node.subgraphs]
    return found


def upstream(values: Iterable[Value], within: Container[Node] | None = None) -> set[Node]:
    """The nodes that these values are computed from. The search stays `within` those given."""
    found, pending = set(), list(values)
    while pending:
        node = pending.pop().producer
        if node and node not in found and (within is None or node in within):
            found.add(node)
            pending += node.operands
    return found


def execution_order(graph: Graph) -> list[Node]:
    """The present order, with each node that is needed earlier moved up. Cycles stay broken."""
    effects = (node for node in graph if node.has_effects)
    follows = {later: earlier for earlier, later in pairwise(effects)}
    order: dict[Node, None] = {}
    entered: set[Node | None] = {None}
    pending = list(graph)[::-1]
    while pending:
        if (node := pending[-1]) in entered:
            order[pending.pop()] = None
            continue
        entered.add(node)
        needs = follows.get(node), *(v.producer for v in node.operands if not v.is_variable)
        pending += [
            other for other in needs[::-1] if other and other.graph and other not in entered
        ]
    return list(order)
