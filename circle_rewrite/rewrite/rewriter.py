"""What a pass works with: the session of a whole run, and a rewriter for each subgraph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from circle_rewrite.analysis.amplifiers import Amplifiers
from circle_rewrite.errors import RewriteError
from circle_rewrite.ir import Array, Graph, Model, Node, Origin, Value
from circle_rewrite.ir.walks import upstream
from circle_rewrite.rewrite import safety
from circle_rewrite.rewrite.builder import Builder
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.options import PassOptions
from circle_rewrite.rewrite.pricing import Change, Pricing
from circle_rewrite.rewrite.refusal import REFUSALS, require
from circle_rewrite.rewrite.resizing import InputSizes
from circle_rewrite.rewrite.rules import Keeps, Pass, Quantized
from circle_rewrite.rewrite.trace import Miss, NodeSnapshot, Rewrite
from circle_rewrite.rewrite.transaction import Transaction

_FUEL_PER_NODE = 50
_BASE_FUEL = 1000
_EDIT = Pass("edit", "A change that was asked for directly.", grows_file=True)


class LimitReached(Exception):
    """The session has made as many rewrites as it was asked to. The model is sound."""


class Target(Protocol):
    """What the engine needs to know of a target."""

    @property
    def name(self) -> str: ...

    def unsupported_reason(self, node: Node) -> str | None: ...


@dataclass(eq=False, repr=False)
class Session:
    """One run of passes over one model, and the context that each pass gets."""

    model: Model
    target: Target | None = None
    limit: int | None = None
    """Stop after this many rewrites. Runs are deterministic, so this lets a fault be bisected."""
    rewrites: list[Rewrite] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should be told."""
    options: PassOptions = field(default_factory=PassOptions)
    step: tuple[Pass, str] = (_EDIT, _EDIT.name)
    """The pass and the rule or step that is running."""
    pricing: Pricing = field(default_factory=Pricing)

    def __post_init__(self) -> None:
        self.kernel_checks: list[Callable[[Node], str | None]] = [
            *safety.LITERT_CHECKS,
            self.unsupported_reason,
        ]
        """Each says why a node would not run. No rewrite creates a node that fails one."""
        self.edit_checks: list[Callable[[Change], None]] = []
        """Each gets what an edit would do, and may refuse."""
        self.input_sizes = InputSizes(self.model, are_fixed=self.options.fixed_shapes)
        self._amplifiers: Amplifiers | None = None
        self._fuel = _BASE_FUEL + _FUEL_PER_NODE * sum(map(len, self.model.graphs))
        self._refusals: dict[Node, dict[tuple[Pass, str], str]] = {}

    def unsupported_reason(self, node: Node) -> str | None:
        """Why the target cannot run this node. None if it can, or if there is no target."""
        return self.target.unsupported_reason(node) if self.target else None

    def amplifiers(self) -> Amplifiers:
        """Found when first needed, and then kept current edit by edit."""
        self._amplifiers = self._amplifiers or Amplifiers(self.model)
        return self._amplifiers

    def changed(self, nodes: list[Node]) -> None:
        if self._amplifiers:
            self._amplifiers.add(nodes)

    def forget_amplifiers(self) -> bool:
        """Edits leave some that no longer hold. Returns whether any held a rewrite back."""
        known, self._amplifiers = self._amplifiers, None
        return bool(known and known.has_objected)

    def run(self, *inputs: Array, model: Model | None = None) -> list[Array]:
        """The outputs of the model as it is now, or of another, on LiteRT's builtin kernels."""
        from circle_rewrite.runtime import LiteRT  # Few runs need an interpreter.

        return LiteRT(self.options.timeout).outputs(model or self.model, [inputs])[0]

    def trial(self) -> Session:
        """A session on a copy of the model, in which an edit meets the same kernel checks."""
        trial = Session(self.model.clone(), self.target, options=self.options, step=self.step)
        trial.kernel_checks = self.kernel_checks
        return trial

    def rewriters(self, *, all_graphs: bool = False) -> Iterator[Rewriter]:
        """One for each subgraph, except those that an opaque operator's kernel may look into."""
        callers = self.model.nodes() if self.model.graphs[1:] and not all_graphs else ()
        fixed = {graph for node in callers if node.op.is_opaque for graph in node.subgraphs}
        for number, graph in enumerate(self.model.graphs):
            if graph not in fixed:
                yield Rewriter(self, graph, number)

    def transaction(self, subject: Node | str, *, forced: bool = False) -> Transaction:
        """For a change to the main graph, or to the model as a whole."""
        return Rewriter(self, self.model.main, 0).transaction(subject, forced=forced)

    def record(
        self,
        name: str,
        before: Sequence[NodeSnapshot],
        after: Sequence[NodeSnapshot],
        origin: Origin,
        subgraph: int,
        keeps: Keeps = Keeps.NUMBERS,
    ) -> None:
        """Count a committed transaction."""
        owner, rule = self.step
        is_exact = keeps is Keeps.BITS and not owner.tolerance
        self.rewrites.append(
            Rewrite(owner.name, rule, subgraph, name, origin, tuple(before), tuple(after), is_exact)
        )
        if len(self.rewrites) == self.limit:
            raise LimitReached
        if len(self.rewrites) > self._fuel:
            looping = Counter(rewrite.rule for rewrite in self.rewrites[-100:])
            raise RewriteError(f"these rules never settle: {', '.join(looping)}")

    def refuel(self, nodes: int) -> None:
        """Nodes that came from a subgraph bring their own share of rewrites."""
        self._fuel += _FUEL_PER_NODE * nodes

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def refused(self, node: Node, reason: str) -> None:
        self._refusals.setdefault(node, {})[self.step] = reason

    def misses(self) -> list[Miss]:
        """The last refusal by each rule of each node that is still there."""
        return [
            Miss(owner.name, rule, number, node.kind, node.name, reason)
            for number, graph in enumerate(self.model.graphs)
            for node in graph
            for (owner, rule), reason in self._refusals.get(node, {}).items()
        ]


class Rewriter:
    """Opens transactions on one graph for whichever rule or step the session is running."""

    def __init__(self, session: Session, graph: Graph, number: int) -> None:
        self.session = session
        self.graph = graph
        self.number = number
        self.disturbed: list[Node] = []
        """Nodes that rules may now match. The driver takes them from here."""
        self.shapes_sharpened = False

    def transaction(self, subject: Node | str, *, forced: bool = False) -> Transaction:
        return Transaction(self, subject, forced=forced)

    def commit_cheapest(self, subject: Node, forms: Iterable[Callable[[Transaction], Any]]) -> bool:
        """Stage each form apart, and commit the one that saves most of those that pass."""
        staged = []
        for stage in forms:
            edit = self.transaction(subject)
            try:
                stage(edit)
                staged.append((-self.session.pricing.saving(edit.change()), edit))
            except REFUSALS as refusal:
                edit.refused(refusal)
        for _, edit in sorted(staged, key=lambda each: each[0]):
            with edit:
                pass
            if edit.committed:
                return True
        return False

    def rewrite(
        self,
        root: Node,
        replace: Callable[[Builder], Any],
        match: Match | None = None,
        quantized: Quantized = Quantized.ANY_SCALE,
    ) -> bool:
        """Replace the results of `root` by what `replace` returns, if every check passes.

        That is a value, or a list with one for each result and None for those that are unused.
        """
        with self.transaction(root) as edit:
            stage_rule(edit, root, replace, match or Match({}, (root,)), quantized)
        return edit.committed


def stage_rule(
    edit: Transaction,
    root: Node,
    replace: Callable[[Builder], Any],
    match: Match,
    quantized: Quantized,
) -> None:
    """Add one application of a rule to a transaction, which may hold several."""
    safety.check_outside_users(root, match)
    b = edit.builder_for(root, match, quantized)
    returned = replace(b)
    require(returned is not None, "the rule gave no replacement")
    results = returned if isinstance(returned, list | tuple) else [returned]
    if len(results) != len(root.outputs):
        raise RewriteError(f"{edit.session.step[1]} gave {len(results)} results for {root}")
    for old, new in zip(root.outputs, results, strict=True):
        if new is not None:
            edit.replace(old, new)
    edit.remove(root)
    # By naming a custom operator, the rule has vouched that it has no effects.
    if any(node.op.is_custom for node in match.removed):
        reused = {value for node in b.nodes for value in node.operands}
        reused.update(each for each in results if isinstance(each, Value))
        kept = upstream([*reused, *(v for node in match.kept for v in node.operands)], match.nodes)
        edit.remove(*(node for node in match.removed if node not in kept))
