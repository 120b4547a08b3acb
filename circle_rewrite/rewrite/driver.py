"""Runs passes over a model until nothing changes."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby

from circle_rewrite.errors import Error, RewriteError
from circle_rewrite.ir import Graph, Model, Node, Op, is_static
from circle_rewrite.ops import ShapeError, infer_node
from circle_rewrite.rewrite import litert_workarounds
from circle_rewrite.rewrite.patterns import NodePattern, Source, source_of
from circle_rewrite.rewrite.rewriter import LimitReached, Rewriter, Session, stage_rule
from circle_rewrite.rewrite.rules import Pass, Phase, Rule
from circle_rewrite.rewrite.transaction import Transaction

_INDEXED_OPERANDS = 4


def run_passes(session: Session, passes: Sequence[Pass]) -> None:
    litert_workarounds.overwrites.note_faults(session)
    try:
        session.input_sizes.open()
        litert_workarounds.pin_copies(session)
        with suppress(LimitReached), _blaming(session):
            if session.limit != 0:
                _run_phases(session, passes)
        if session.limit is not None:  # A run that was cut short has to be sound too.
            session.limit = None
            litert_workarounds.add_copies(session)
    finally:
        session.input_sizes.close()


def _run_phases(session: Session, passes: Sequence[Pass]) -> None:
    def company(each: Pass) -> object:
        # A tuning pass waits for those before it in the manifest, or it would cut up their chains.
        if each.phase is Phase.TUNE:
            return each.name
        return each.phase, each.allows_resizing or session.input_sizes.are_fixed

    busy = (each for each in passes if each.rules or each.graph_steps or each.model_steps)
    groups = groupby(sorted(busy, key=lambda each: each.phase), company)
    phases = [_Phase(list(group)) for _, group in groups]
    _settle(session, [phase for phase in phases if phase.number < Phase.TILE])
    for phase in phases:
        if phase.number >= Phase.TILE:
            phase.run(session)
            litert_workarounds.add_copies(session)


def _settle(session: Session, phases: Sequence["_Phase"]) -> None:
    rewrites, inferred_at = session.rewrites, 0
    while True:
        count = len(rewrites)
        for phase in phases:
            if phase.number < Phase.FIT or len(rewrites) == count:
                phase.run(session)
        if len(rewrites) > count:
            continue
        # What rewrites kept of symbols and amplifiers is safe, but a second run could prove more.
        session.input_sizes.open()
        if count > inferred_at:
            inferred_at = count
            knows_more = _is_dynamic(session.model) and session.input_sizes.infer_again()
            if session.forget_amplifiers() or knows_more:
                for phase in phases:
                    phase.settled.clear()
                continue
        litert_workarounds.add_copies(session)
        if len(rewrites) == count:
            return


def _is_dynamic(model: Model) -> bool:
    inputs = (value for graph in model.entry_graphs() for value in graph.inputs)
    return any(value.shape and not is_static(value.shape) for value in inputs)


@contextmanager
def _blaming(session: Session) -> Iterator[None]:
    """Name the rule that raised an exception, so that the user can fix it or switch it off."""
    try:
        yield
    except Exception as error:
        is_meant = isinstance(error, Error) and not isinstance(error, ShapeError)
        if is_meant or isinstance(error, LimitReached | MemoryError):
            raise
        owner, rule = session.step
        trace = error.__traceback__
        while trace and trace.tb_next and trace.tb_frame.f_code.co_name != rule:
            trace = trace.tb_next
        place = f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else ""
        message = f"rule {rule} of the pass {owner.name} failed at {place}: {error!r}"
        raise RewriteError(message) from error


@contextmanager
def _running(session: Session, scope: Graph | Model, owner: Pass, step: str) -> Iterator[None]:
    session.step, revision, count = (owner, step), scope.revision, len(session.rewrites)
    yield
    if scope.revision != revision and len(session.rewrites) == count:
        raise RewriteError(f"{step} of the pass {owner.name} changed a graph outside a transaction")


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
        self._passes, self.number = passes, passes[0].phase
        self._index = _RuleIndex(passes)
        self.settled: dict[Graph | Model, int] = {}
        """The revision at which this phase last found nothing to do."""

    def run(self, session: Session) -> None:
        model = session.model
        if self.settled.get(model) == model.revision:
            return
        if self._passes[0].allows_resizing:
            session.input_sizes.open()
        else:
            session.input_sizes.close()
        for rewriter in session.rewriters():
            graph = rewriter.graph
            while self.settled.get(graph) != graph.revision:
                self.settled[graph] = graph.revision
                self._sweep(rewriter)
                for owner in self._passes:
                    for graph_step in owner.graph_steps:
                        with _running(session, graph, owner, graph_step.__name__):
                            graph_step(rewriter)
        if self.settled.get(model) != model.revision:
            self.settled[model] = model.revision
            for owner in self._passes:
                for model_step in owner.model_steps:
                    with _running(session, model, owner, model_step.__name__):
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
            if self._apply(rewriter, node):
                fresh = [n for n in dict.fromkeys(rewriter.disturbed) if n not in queued]
                rewriter.disturbed.clear()
                pending.extendleft(reversed(fresh))
                queued.update(fresh)

    def _apply(self, rewriter: Rewriter, node: Node) -> bool:
        """The first rule that fits, or in tuning the best."""
        forms = self._forms(rewriter.session, node)
        if self.number is Phase.TUNE:
            return rewriter.commit_cheapest(node, forms)
        for stage in forms:
            with rewriter.transaction(node) as edit:
                stage(edit)
            if edit.committed:
                return True
        return False

    def _forms(self, session: Session, node: Node) -> Iterator[Callable[[Transaction], None]]:
        for owner, rule in self._index.candidates(node):
            for match in rule.matches(node):
                session.step, replace = (owner, rule.name), partial(rule.replace, match=match)
                yield partial(
                    stage_rule, root=node, replace=replace, match=match, quantized=rule.quantized
                )


def _sharpen(node: Node) -> None:
    try:
        infer_node(node)
    except ShapeError:
        node.pinned = True
