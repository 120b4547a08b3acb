"""Copies a subgraph into its caller, such as the one that defines a composite operator."""

from collections.abc import Callable, Collection, Sequence

from circle_rewrite.ir import Graph, Node, Value
from circle_rewrite.ir.cloning import Cloner
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops import infer_model, infer_node
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Session
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.transaction import Transaction

inline_composites = Pass(
    "inline_composites",
    "A STABLEHLO_COMPOSITE that the target lacks becomes the operators of its decomposition.",
    grows_file=True,
    needs_target=True,
)


class Inliner:
    """Stages copies of bodies in place of a call. The copies share their constants."""

    def __init__(self, edit: Transaction, call: Node, body: Graph) -> None:
        self._edit, self._call, self._body = edit, call, body
        # The body counts as matched, so what the target lacks in it may be lowered afterwards.
        self.b: Builder = edit.builder_for(call, Match({}, (call,), tuple(body)), ANY_SCALE)
        self._constants = {v: self._named(v.copy(v.buffer)) for v in body.values() if v.is_constant}

    def _named(self, twin: Value) -> Value:
        twin.name = self._edit.graph.fresh_name(twin.name or "inlined")
        return twin

    def copy(self, arguments: Sequence[Value]) -> list[Value]:
        """The results of the body for these arguments."""
        cloner = Cloner(self._constants | dict(zip(self._body.inputs, arguments, strict=True)))
        for node in map(cloner.node, self._body):
            self.b.nodes.append(node)
            for value in map(self._named, node.outputs):
                # Its symbols are the body's.
                if node.op.pure or node.kind == "DYNAMIC_UPDATE_SLICE":
                    value.shape = value.elements = value.declared = None
            infer_node(node)
        return list(map(cloner.value, self._body.outputs))

    def finish(self, results: Sequence[Value]) -> None:
        edit, copies = self._edit, set(self.b.nodes)
        for position, (old, new) in enumerate(zip(self._call.outputs, results, strict=True)):
            if old.uses or old.is_output:
                if new.producer not in copies or new in results[position + 1 :]:
                    new = self.b.identity(new)
                new.shape = old.shape  # Inference sharpens it afterwards.
                edit.replace(old, new)
        edit.remove(self._call)
        edit.session.refuel(len(copies))


def inline_calls(
    session: Session, kinds: Collection[str], stage: Callable[[Transaction, Node], None]
) -> None:
    """Those that the target lacks, and then those that they brought along. Unused bodies go."""
    model = session.model
    inlined: set[Graph] = set()
    for rewriter in session.rewriters(all_graphs=True):
        tried: set[Node] = set()
        while calls := [n for n in rewriter.graph if n.kind in kinds and n not in tried]:
            tried.update(calls)
            for call in calls:
                if call.graph and not call.pinned and session.unsupported_reason(call):
                    with rewriter.transaction(call) as edit:
                        stage(edit, call)
                    inlined.update(call.subgraphs if edit.committed else ())
    if not inlined:
        return
    kept = reachable([g for g in model.graphs if g not in inlined or g in model.entry_graphs()])
    if unused := inlined - kept:
        with session.transaction(model.main.name) as edit:
            edit.set_graphs([graph for graph in model.graphs if graph not in unused])
    infer_model(model)


@inline_composites.model_step
def inline_decompositions(session: Session) -> None:
    """COMPOSITE(x, ...) → its decomposition of x, ..., which then leaves the file"""
    inline_calls(session, ["STABLEHLO_COMPOSITE"], _inline)


def _inline(edit: Transaction, call: Node) -> None:
    inliner = Inliner(edit, call, call.decomposition_subgraph)
    inliner.finish(inliner.copy(call.values))
