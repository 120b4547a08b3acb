"""TFLite Micro runs only the main graph, but has to load all the others too."""

from circle_rewrite.ir import Graph, Model, Node
from circle_rewrite.ir.walks import reachable
from circle_rewrite.memory.kernels import scratch_bytes
from circle_rewrite.passes.lowering import target_lacks
from circle_rewrite.rewrite import Pass, Phase, Session

drop_other_signatures = Pass(
    "drop_other_signatures",
    "Signatures other than the main graph's go, if they keep TFLite Micro from loading the file.",
    Phase.LOWER,
    default=False,
    changes_interface=True,
)


def uncalled_graphs(model: Model) -> list[Graph]:
    """Those that running the main graph never enters."""
    reached = reachable([model.main])
    return [graph for graph in model.graphs if graph not in reached]


def asks_for_scratch(node: Node) -> bool:
    """The runtime crashes on such a request from a graph that its planner does not enter."""
    return node.op.is_custom or bool(scratch_bytes(node))


@drop_other_signatures.model_step
def drop_unloadable_graphs(session: Session) -> None:
    """Graphs that the main one never calls → nothing, if the target cannot load one of them"""
    model = session.model
    dropped = set(uncalled_graphs(model))
    nodes = (node for graph in dropped for node in graph)
    is_unloadable = any(asks_for_scratch(node) or target_lacks(session, node) for node in nodes)
    if not (session.objection and is_unloadable):
        return
    for signature in model.signatures:
        if signature.graph in dropped:
            session.note(
                f"dropped the signature {signature.key!r}: the target runs only the main graph,"
                " which --signature chooses"
            )
    model.signatures = [each for each in model.signatures if each.graph not in dropped]
    model.set_graphs([graph for graph in model.graphs if graph not in dropped])
    session.record(model.main.name)
