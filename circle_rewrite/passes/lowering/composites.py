"""Composite operators become the subgraphs that define them."""

from copy import copy

from circle_rewrite.ir import Graph, Node, Origin, Value
from circle_rewrite.ops import infer_model
from circle_rewrite.passes.lowering import target_lacks
from circle_rewrite.rewrite import Builder, Pass, Phase, Rewriter, Session
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.trace import Sketch

inline_composites = Pass(
    "inline_composites",
    "A STABLEHLO_COMPOSITE that the target lacks becomes the operators of its decomposition.",
    Phase.RESOLVE,
    default=False,
    grows_file=True,
)


@inline_composites.model_step
def inline_decompositions(session: Session) -> None:
    """COMPOSITE(x, ...) → its decomposition of x, ..., which then leaves the file"""
    model = session.model
    inlined: set[Graph] = set()
    for number, graph in enumerate(model.graphs):
        rewriter, pending = Rewriter(session, graph, number), list(graph)
        while pending:
            node = pending.pop()
            if (
                node.kind == "STABLEHLO_COMPOSITE"
                and not node.pinned
                and target_lacks(session, node)
            ):
                inlined.add(node.decomposition_subgraph)
                pending += _inline(rewriter, node)
    if not inlined:
        return
    called = {callee for node in model.nodes() for callee in node.subgraphs}
    if unused := inlined.difference(called, model.entry_graphs()):
        model.set_graphs([graph for graph in model.graphs if graph not in unused])
    infer_model(model)  # The copies of one body share its symbols, which now mean several sizes.


def _inline(rewriter: Rewriter, call: Node) -> list[Node]:
    """The engine would refuse a body that needs more lowering, so this edits the graph itself."""
    graph, body = rewriter.graph, call.decomposition_subgraph
    twins: dict[Value, Value] = dict(zip(body.inputs, call.inputs, strict=True))  # type: ignore[arg-type]

    def twin(value: Value) -> Value:
        if value not in twins:
            twins[value] = _detached(value, graph.fresh_name(value.name or "inlined"))
        return twins[value]

    created = []
    for node in body:
        clone = Node(node.op, [value and twin(value) for value in node.inputs], node.options)
        for field in ("options_table", "version", "pinned", "custom_options", "extras"):
            setattr(clone, field, getattr(node, field))
        clone.intermediates = tuple(value and twin(value) for value in node.intermediates)
        clone.origin = Origin(call.origin, node.origin)
        for value in node.outputs:
            clone.add_output(twin(value))
        graph.insert(clone, call)
        created.append(clone)
    before, name, results = Sketch.of([call]), call.name, list(map(twin, body.outputs))
    for position, (old, new) in enumerate(zip(list(call.outputs), results, strict=True)):
        if new.producer not in created or new in results[position + 1 :]:
            builder = Builder(call, Match({}), None)
            new = builder.identity(new)
            rewriter.add(builder.nodes, call, call.origin)
        new.shape = old.shape
        graph.redefine(old, new)
    graph.remove(call)
    rewriter.record(name, before, created, call.origin)
    return created


def _detached(value: Value, name: str) -> Value:
    """The same tensor for another graph."""
    twin = copy(value)
    twin.name, twin.buffer, twin.uses = name, value.buffer, {}
    twin.producer = twin.position = None
    twin.is_input = twin.is_output = False
    return twin
