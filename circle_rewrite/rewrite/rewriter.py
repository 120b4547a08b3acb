"""Applying one rewrite: all checks first, then the edit, then the record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from circle_rewrite.errors import RewriteError
from circle_rewrite.ir import Graph, Model, Node, Origin, Value, is_static
from circle_rewrite.ir.buffer import release_pages
from circle_rewrite.rewrite import safety
from circle_rewrite.rewrite.builder import Builder, Objection
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.refusal import REFUSALS, refuse, require
from circle_rewrite.rewrite.rules import Pass, Quantized
from circle_rewrite.rewrite.trace import Miss, Rewrite, Sketch

_FUEL_PER_NODE = 50
_BASE_FUEL = 1000


class LimitReached(Exception):
    """The session has made as many rewrites as it was asked to. The model is sound."""


@dataclass(eq=False, repr=False)
class Session:
    """One run of passes over one model."""

    model: Model
    objection: Objection | None = None
    """The target's test of a node. No rewrite creates a node that it objects to."""
    limit: int | None = None
    """Stop after this many rewrites. Runs are deterministic, so this lets a fault be bisected."""
    rewrites: list[Rewrite] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should be told."""
    step: tuple[Pass, str] = field(init=False)
    """The pass and the rule or step that is running."""

    def __post_init__(self) -> None:
        self._fuel = _BASE_FUEL + _FUEL_PER_NODE * sum(map(len, self.model.graphs))
        self._refusals: dict[Node, dict[tuple[Pass, str], str]] = {}

    def record(
        self,
        name: str,
        before: Sequence[Sketch] = (),
        after: Sequence[Sketch] = (),
        origin: Origin | None = None,
        subgraph: int = 0,
    ) -> None:
        """Count a finished edit by the running step. The model must be sound again by now."""
        owner, rule = self.step
        self.rewrites.append(
            Rewrite(
                owner.name, rule, subgraph, name, origin or Origin(), tuple(before), tuple(after)
            )
        )
        if len(self.rewrites) == self.limit:
            raise LimitReached
        if len(self.rewrites) > self._fuel:
            looping = Counter(rewrite.rule for rewrite in self.rewrites[-100:])
            raise RewriteError(f"these rules never settle: {', '.join(looping)}")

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
    """Edits one graph on behalf of whichever rule or step the session is running."""

    def __init__(self, session: Session, graph: Graph, number: int) -> None:
        self.session = session
        self.graph = graph
        self.number = number
        self.disturbed: list[Node] = []
        """Nodes that rules may now match. The driver takes them from here."""
        self.shapes_sharpened = False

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
        match = match or Match({}, (root,))
        builder = Builder(root, match, self.session.objection)
        try:
            safety.check_outside_users(root, match)
            safety.check_quantization(match, quantized)
            pairs = self._pair_results(builder, replace(builder))
            results = [new for _, new in pairs]
            created = builder.needed_for(results)
            safety.check_kernels(created, match.nodes, self.session.objection)
            if not self.session.step[0].grows_file:
                safety.check_growth([root], created, results)
        except REFUSALS as refusal:
            self.session.refused(root, str(refusal))
            return False
        self._commit(root, match, created, pairs)
        return True

    def add(self, nodes: Iterable[Node], before: Node | None, origin: Origin) -> None:
        """Put nodes that an emitter made into the graph, and name what they brought along."""
        for node in nodes:
            node.version = max(node.version, node.op.version(node))
            node.origin = origin
            for position, value in enumerate(node.inputs):
                if value and value.buffer and value.buffer.spill() and self.session.model.source:
                    release_pages(self.session.model.source.source)
                if value and not value.name and value.position is None:
                    names = node.op.operands
                    is_named = not node.op.variadic and position in node.op.index_positions
                    value.name = self.graph.fresh_name(names[position] if is_named else "const")
            for value in node.outputs:
                value.name = value.name or self.graph.fresh_name(node.kind.lower())
            self.graph.insert(node, before)

    def record(
        self, name: str, before: Sequence[Sketch], after: Iterable[Node], origin: Origin
    ) -> None:
        """Count an edit that a graph step made directly."""
        self.session.record(name, before, Sketch.of(after), origin, self.number)

    def _pair_results(self, builder: Builder, returned: Any) -> list[tuple[Value, Value]]:
        root = builder.root
        require(returned is not None, "the rule gave no replacement")
        replacements = returned if isinstance(returned, list | tuple) else [returned]
        if len(replacements) != len(root.outputs):
            raise RewriteError(
                f"{self.session.step[1]} gave {len(replacements)} results for {root}"
            )
        pairs: list[tuple[Value, Value]] = []
        claimed: set[Value] = set()
        for old, new in zip(root.outputs, replacements, strict=True):
            if new is None:
                require(not old.uses and not old.is_output, f"{old.name!r} is still used")
                continue
            if not isinstance(new, Value):
                new = builder.constant(new, old.dtype, old.quantization)
            require(new.producer is not root, "nothing would change")
            producer = new.producer
            if _is_new(producer) and not new.quantization and not producer.op.moves_data:  # type: ignore[union-attr]
                new.quantization = old.quantization
            safety.check_result(old, new)
            if old.is_output and (
                not producer or producer.pinned or new.is_output or new in claimed
            ):
                new = _copy_for_output(builder, new)
            claimed.add(new)
            pairs.append((old, new))
        return pairs

    def _commit(
        self, root: Node, match: Match, created: list[Node], pairs: list[tuple[Value, Value]]
    ) -> None:
        graph, matched, name = self.graph, match.nodes, root.name
        before = Sketch.of(reversed(matched))
        origin = Origin(*(node.origin for node in matched))
        self.add(created, root, origin)
        for node in created:
            if "debug_metadata_index" in root.extras:
                node.extras = {"debug_metadata_index": root.extras["debug_metadata_index"]}
        graph.remove(root)
        neighbours: list[Node] = []
        successors: dict[Value, Value] = {}
        for old, new in pairs:
            neighbours.extend(user for user, _ in old.uses)
            is_sharper = old.shape != new.shape or (new.is_constant and old.elements is None)
            if is_sharper and not all(
                is_static(v.shape) for user, _ in old.uses for v in user.outputs
            ):
                self.shapes_sharpened = True
            if new not in successors and (old.is_output or new.producer in created):
                graph.redefine(old, new)
                successors[new] = old
            else:
                new.name = new.name or (old.name if new.position is None else "")
                graph.replace_uses(old, successors.get(new, new))
        for node in match.removed:
            # The rule has vouched for the custom operators that it names.
            if (
                node.op.is_custom
                and node.graph
                and not any(v.uses or v.is_output for v in node.outputs)
            ):
                graph.remove(node)
            graph.remove_dead(value.producer for value in node.operands)
        self.disturbed += [*created, *neighbours]
        self.record(name, before, created, origin)


def _is_new(node: Node | None) -> bool:
    return node is not None and node.graph is None


def _copy_for_output(builder: Builder, value: Value) -> Value:
    """Two names of the interface cannot share a tensor, so one of them needs an operator."""
    root, copy = builder.root, builder.identity(value)
    assert copy.producer
    source = root.data[0] if root.data else None
    if copy.producer.op is root.op and source and (source is value or source.is_constant):
        refuse(f"an operator has to write the output {root.name!r}")
    return copy
