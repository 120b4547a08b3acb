"""The invariants of a model."""

from collections.abc import Iterator

from circle_rewrite.ir.graph import Graph
from circle_rewrite.ir.model import Model
from circle_rewrite.support.limits import MAX_SUBGRAPH_NESTING


def problems(model: Model) -> Iterator[str]:
    """Everything that is structurally wrong with the model. A sound one yields nothing."""
    for number, graph in enumerate(model.graphs):
        yield from (f"subgraph {number}: {problem}" for problem in _graph_problems(graph, model))
    yield from _call_problems(model)


def _graph_problems(graph: Graph, model: Model) -> Iterator[str]:
    written = set()
    for node in graph:
        for position, value in enumerate(node.inputs):
            if value is None:
                continue
            if value.producer and value not in written and not value.is_variable:
                yield f"{node} reads {value.name!r} before it is written (a cycle or a wrong order)"
            if (node, position) not in value.uses:
                yield f"{node} is missing from the uses of {value.name!r}"
        for value in node.outputs:
            # Vela gives a tensor to each of the NPU's operators that writes a part of it.
            is_in_parts = model.sealed and node.op.is_custom
            if (value in written or value.producer is not node) and not is_in_parts:
                yield f"{value.name!r} is written by two operators"
            if value.is_input or value.is_constant:
                yield f"{node} writes to an input or a constant"
            written.add(value)
    for value in graph.outputs:
        if value.producer and value not in written:
            yield f"nothing writes the output {value.name!r}"


def _call_problems(model: Model) -> Iterator[str]:
    callees = {g: {callee for node in g for callee in node.subgraphs} for g in model.graphs}
    level = set().union(*callees.values())
    if not level <= callees.keys():
        yield "an operator calls a subgraph that is not in the model"
        return
    for _ in range(MAX_SUBGRAPH_NESTING):
        level = set().union(*(callees[graph] for graph in level))
    if level:
        yield f"subgraphs call each other in a cycle, or nest over {MAX_SUBGRAPH_NESTING} deep"
