"""Following calls and operands."""

from collections.abc import Iterable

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


def upstream(values: Iterable[Value]) -> set[Node]:
    """The nodes of their own graph that these values are computed from."""
    found, pending = set(), list(values)
    while pending:
        if (node := pending.pop().producer) and node not in found:
            found.add(node)
            pending += node.operands
    return found
