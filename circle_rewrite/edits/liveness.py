"""Removing what an interface no longer needs, operators with effects included."""

from collections.abc import Callable, Hashable
from functools import cache

from circle_rewrite.ir import DType, Graph, Model, Node
from circle_rewrite.ir.walks import reachable

_HANDLES = ("VAR_HANDLE", "HASHTABLE")
_ONLY_READ = (*_HANDLES, "READ_VARIABLE", "HASHTABLE_FIND", "HASHTABLE_SIZE")


def prune(model: Model, graph: Graph, *, keep_state: bool = False) -> None:
    """Keep what the outputs are computed from, and what writes state that is still read."""
    state_of: Callable[[Node], set[Hashable]] = cache(lambda node: _state(node, state_in))
    state_in: Callable[[Graph], set[Hashable]] = cache(
        lambda callee: set().union(*map(state_of, callee))
    )
    writers: dict[Hashable, list[Node]] = {}
    for node in graph:
        for state in () if node.kind in _ONLY_READ else state_of(node):
            writers.setdefault(state, []).append(node)
    read_elsewhere = (state_in(other) for other in model.entry_graphs() if other is not graph)
    pending = [value.producer for value in graph.outputs]
    for state in list(writers) if keep_state else set().union(*read_elsewhere):
        pending += writers.pop(state, ())
    live: set[Node] = set()
    while pending:
        if (needed := pending.pop()) and needed not in live:
            live.add(needed)
            pending += [value.producer for value in needed.operands]
            for state in () if needed.kind == "CALL_ONCE" else state_of(needed):
                pending += writers.pop(state, ())
    for node in graph:
        # An operator without results, such as an assertion, stays as long as its operands do.
        is_check = not node.outputs and not state_of(node)
        is_fed = all(v.is_input or v.is_constant or v.producer in live for v in node.operands)
        if node not in live and not (is_check and is_fed):
            graph.remove(node)


def _state(node: Node, state_in: Callable[[Graph], set[Hashable]]) -> set[Hashable]:
    """The variables and tables that a node touches. Handles with equal options name the same."""
    found: set[Hashable] = set()
    for value in (*node.operands, *node.outputs):
        if (producer := value.producer) and producer.kind in _HANDLES:
            found.add((producer.kind, *producer.options.items()))
        elif value.is_variable or value.dtype is DType.RESOURCE:
            found.add(value)
    return found.union(*map(state_in, node.subgraphs))


def drop_graphs(model: Model, formerly_reachable: set[Graph]) -> None:
    """Those that nothing called before are not ours to judge, and stay."""
    gone = formerly_reachable - reachable(model.entry_graphs())
    gone -= reachable(graph for graph in model.graphs if graph not in formerly_reachable)
    if gone:
        model.set_graphs([graph for graph in model.graphs if graph not in gone])
