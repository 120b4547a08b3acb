"""Runs passes over a model until nothing changes."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby

from circle_rewrite.errors import Error, RewriteError
from circle_rewrite.ir import Graph, Model, Node, Op, is_static
from circle_rewrite.ops import ShapeError, infer_model, infer_node
from circle_rewrite.rewrite import guards
from circle_rewrite.rewrite.patterns import NodePattern, Source, source_of
from circle_rewrite.rewrite.rewriter import LimitReached, Rewriter, Session
from circle_rewrite.rewrite.rules import Pass, Rule

_INDEXED_OPERANDS = 4


def run_passes(session: Session, passes: Sequence[Pass]) -> None:
    guards.pin_copies(session)
    with suppress(LimitReached), _blaming(session):
        if session.limit != 0:
            _settle(session, passes)
    if session.limit is not None:  # A run that was cut short has to be sound too.
        session.limit = None
        guards.add_copies(session)


def _settle(session: Session, passes: Sequence[Pass]) -> None:
    ordered = sorted(passes, key=lambda each: each.phase)
    phases = [_Phase(list(group)) for _, group in groupby(ordered, lambda each: each.phase)]
    rewrites, inferred_at = session.rewrites, 0
    while True:
        count = len(rewrites)
        for phase in phases:
            phase.run(session)
        if len(rewrites) > count:
            continue
        if count > inferred_at and _is_dynamic(session.model):
            # Symbols that a rewrite kept are true, but a second run could prove more.
            infer_model(session.model)
            inferred_at = count
            for phase in phases:
                phase.settled.clear()
            continue
        guards.add_copies(session)
        if len(rewrites) == count:
            return


def _is_dynamic(model: Model) -> bool:
    inputs = (value for graph in model.entry_graphs() for value in graph.inputs)
    return any(value.shape and not is_static(value.shape) for value in inputs)


@contextmanager
def _blaming(session: Session) -> Iterator[None]:
    """Name the rule behind an exception, so that the user can fix it or switch it off."""
    try:
        yield
    except (Error, LimitReached):
        raise
    except Exception as error:
        owner, rule = session.step
        trace = error.__traceback__
        while trace and trace.tb_next and trace.tb_frame.f_code.co_name != rule:
            trace = trace.tb_next
        place = f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else ""
        message = f"rule {rule} of the pass {owner.name} failed at {place}: {error!r}"
        raise RewriteError(message) from error


def rewritable_graphs(model: Model) -> list[tuple[int, Graph]]:
    """Kernels of opaque operators may look for certain operators in their subgraphs."""
    callers = model.nodes() if model.graphs[1:] else ()
    fixed = {graph for node in callers if node.op.is_opaque for graph in node.subgraphs}
    return [(number, graph) for number, graph in enumerate(model.graphs) if graph not in fixed]


class _RuleIndex:
    """Rules by root operator and by where the root's operands come from."""

    def __init__(self, passes: Sequence[Pass]) -> None:
        self._by_op: dict[Op, list[tuple[Pass, Rule, NodePattern]]] = {}
        for owner in passes:
            for rule in owner.rules:
                for root, _ in rule.roots:
                    for op in root.ops:
                        self._by_op.setdefault(op, []).append((owner, rule, root))
        self._by_sources: dict[tuple[Op, tuple[Source, ...]], list[tuple[Pass, Rule]]] = {}

    def candidates(self, node: Node) -> list[tuple[Pass, Rule]]:
        op = node.op
        if op not in self._by_op:
            return []
        sources = tuple(map(source_of, node.inputs[:_INDEXED_OPERANDS]))
        if (found := self._by_sources.get((op, sources))) is None:
            fitting = (
                (p, rule) for p, rule, root in self._by_op[op] if root.admits_operands(op, sources)
            )
            found = self._by_sources[op, sources] = list(dict.fromkeys(fitting))
        return found


class _Phase:
    def __init__(self, passes: list[Pass]) -> None:
        self._passes = passes
        self._index = _RuleIndex(passes)
        self.settled: dict[Graph | Model, int] = {}
        """The revision at which this phase last found nothing to do."""

    def run(self, session: Session) -> None:
        model = session.model
        for number, graph in rewritable_graphs(model):
            rewriter = Rewriter(session, graph, number)
            while self.settled.get(graph) != graph.revision:
                self.settled[graph] = graph.revision
                self._sweep(rewriter)
                for owner in self._passes:
                    for graph_step in owner.graph_steps:
                        session.step = owner, graph_step.__name__
                        graph_step(rewriter)
        if self.settled.get(model) != model.revision:
            self.settled[model] = model.revision
            for owner in self._passes:
                for model_step in owner.model_steps:
                    session.step = owner, model_step.__name__
                    model_step(session)

    def _sweep(self, rewriter: Rewriter) -> None:
        """Visit the nodes in execution order, and at once revisit those that an edit disturbs."""
        pending = deque(rewriter.graph)
        queued = set(pending)
        while pending:
            node = pending.popleft()
            queued.remove(node)
            if node.graph is None or node.pinned:
                continue
            if rewriter.shapes_sharpened and (node.op.pure or node.op.is_custom):
                _sharpen(node)
            if self._apply_first(rewriter, node):
                fresh = [n for n in dict.fromkeys(rewriter.disturbed) if n not in queued]
                rewriter.disturbed.clear()
                pending.extendleft(reversed(fresh))
                queued.update(fresh)

    def _apply_first(self, rewriter: Rewriter, node: Node) -> bool:
        for owner, rule in self._index.candidates(node):
            rewriter.session.step = owner, rule.name
            for match in rule.matches(node):
                if rewriter.rewrite(
                    node, partial(rule.replace, match=match), match, rule.quantized
                ):
                    return True
        return False


def _sharpen(node: Node) -> None:
    try:
        infer_node(node)
    except ShapeError:
        node.pinned = True
