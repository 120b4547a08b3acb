"""The one way to change a graph: stage, check, price, commit, record."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from circle_rewrite.ir import Buffer, Graph, Model, Node, Origin, Value, is_static
from circle_rewrite.ir.buffer import release_pages
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops import Emitter
from circle_rewrite.rewrite import exactness, safety
from circle_rewrite.rewrite.builder import Builder
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.pricing import Change
from circle_rewrite.rewrite.refusal import REFUSALS, refuse, require
from circle_rewrite.rewrite.resizing import at_stored_sizes
from circle_rewrite.rewrite.rules import Quantized
from circle_rewrite.rewrite.trace import NodeSnapshot

if TYPE_CHECKING:
    from circle_rewrite.rewrite.rewriter import Rewriter

_DEBUG_INFO = "debug_metadata_index"


class Transaction:
    """Changes that the model gets all together or not at all. Until `commit`, it is untouched.

    As a context manager it commits at the end of the block. A refusal, by the block or by a check,
    is then kept for `explain` and not raised, and `committed` stays false.
    """

    def __init__(self, rewriter: Rewriter, subject: Node | str, *, forced: bool = False) -> None:
        """`subject` is what the trace calls the edit, and the node that a refusal is about.

        A `forced` edit is one that has to happen, so no kernel or price can hold it back.
        """
        self.session, self.graph = rewriter.session, rewriter.graph
        self.committed = False
        self._step = self.session.step
        self.keeps = self._step[0].keeps
        self.dead: list[Node] = []
        """The nodes that the commit removed because nothing used them any more."""
        self._rewriter, self._subject, self._forced = rewriter, subject, forced
        self._matched: list[Node] = []
        self._insertions: list[tuple[list[Node], Node | Graph, Origin]] = []
        self._replacements: dict[Value, Value] = {}
        self._claimed: set[Value] = set()
        self._outputs: list[Value] = []
        self._operands: dict[Node, dict[int, Value]] = {}
        self._updates: dict[Any, dict[str, Any]] = {}
        self._removals: dict[Node, None] = {}
        self._maybe_unused: list[Node | None] = []
        self._actions: list[Callable[[], None]] = []

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if error is None:
            try:
                self.commit()
            except REFUSALS as refusal:
                error = refusal
        if isinstance(error, REFUSALS):
            self.refused(error)
        return isinstance(error, REFUSALS)

    def refused(self, error: BaseException) -> None:
        if isinstance(self._subject, Node):
            self.session.refused(self._subject, str(error))

    def builder(
        self, root: Node, *others: Node, quantized: Quantized = Quantized.WEIGHTS
    ) -> Builder:
        """For the nodes that take the place of these. They go before `root`."""
        return self.builder_for(root, Match({}, (root, *others)), quantized)

    def builder_for(self, root: Node, match: Match, quantized: Quantized) -> Builder:
        safety.check_quantization(match, quantized)
        b, matched = Builder(root, match, self), match.nodes
        self._matched += reversed(matched)
        self.insert(b.nodes, root, Origin(*(node.origin for node in matched)))
        return b

    def insert(self, nodes: list[Node], place: Node | Graph, origin: Origin | None = None) -> None:
        """Put new nodes before a node, or at the end of a graph. Unneeded ones are left out."""
        own = place.origin if isinstance(place, Node) else Origin()
        self._insertions.append((nodes, place, origin or own))

    def replace(self, old: Value, new: Any) -> None:
        """Let all that read `old` get `new`: a value, or the numbers of a constant.

        The nodes that compute `new` may read `old` themselves, and get what it was.
        """
        if not isinstance(new, Value):
            new = Emitter().constant(new, old.dtype, old.quantization)
        writer = new.producer
        require(new is not old and not (writer and writer is old.producer), "nothing would change")
        if writer and not writer.graph and not new.quantization and not writer.op.moves_data:
            new.quantization = old.quantization
        safety.check_result(old, new, self._updates.get(old, {}))
        is_free = writer and not (writer.graph and writer.pinned) and not new.is_output
        if old.is_output and (not is_free or new in self._claimed):
            new = self._copy_for_output(old, new)
        self._claimed.add(new)
        self._replacements[old] = new

    def set_operand(self, node: Node, position: int, value: Value, stem: str = "const") -> None:
        """Change one operand in place. A new constant is named after `stem`."""
        self._operands.setdefault(node, {})[position] = value
        self._maybe_unused += (old.producer for old in node.inputs[position : position + 1] if old)
        self._actions.append(partial(_set_operand, node, position, value, stem))

    def update(self, subject: Model | Graph | Node | Value, **fields: Any) -> None:
        """Change attributes, such as a node's options or a tensor's name or quantization."""
        if fields:
            self._updates.setdefault(subject, {}).update(fields)

    def remove(self, *nodes: Node) -> None:
        """Remove nodes even if they have effects. Those without go by themselves once unused."""
        self._removals.update(dict.fromkeys(nodes))

    def remove_if_unused(self, nodes: Iterable[Node | None]) -> None:
        self._maybe_unused += nodes

    def move(self, node: Node, before: Node | None = None) -> None:
        """Run a node before another, or last."""
        self._actions.append(partial((node.graph or self.graph).move, node, before))

    def move_after(self, node: Node, value: Value) -> None:
        """Run a node as soon as this value exists."""
        self._actions.append(partial(_move_after, node, value))

    def set_interface(
        self, graph: Graph, inputs: Iterable[Value], outputs: Iterable[Value]
    ) -> None:
        self._outputs += (outputs := list(outputs))
        self._actions.append(partial(graph.set_interface, inputs, outputs))

    def set_graphs(self, graphs: list[Graph]) -> None:
        self._actions.append(partial(self.session.model.set_graphs, graphs))

    def set_metadata(self, name: str, data: bytes | None) -> None:
        self._actions.append(partial(self.session.model.set_metadata, name, data))

    def commit(self) -> None:
        """Raises a refusal, and changes nothing, unless every check passes."""
        created, self.session.step = self._needed_nodes(), self._step
        if not (created or self._replacements or self._updates or self._removals or self._actions):
            return
        if not self._forced:
            self._check()
        subject = self._subject
        name = subject if isinstance(subject, str) else subject.name
        changed = [*self._operands, *(each for each in self._updates if isinstance(each, Node))]
        old = list(dict.fromkeys([*self._matched, *self._removals, *changed]))
        before, origin = NodeSnapshot.of(old), Origin(*(node.origin for node in old))
        readers = [user for value in self._replacements for user, _ in value.uses]
        self._apply(created)
        self.session.changed([*created, *changed, *readers])
        after = NodeSnapshot.of(node for node in dict.fromkeys([*created, *changed]) if node.graph)
        self.committed = True
        self.session.record(name, before, after, origin, self._rewriter.number, self.keeps)

    def _copy_for_output(self, output: Value, value: Value) -> Value:
        """Two names of the interface cannot share a tensor, so one of them needs an operator."""
        b, writer = Emitter(), output.producer
        if not writer:
            refuse(f"no operator writes the output {output.name!r}")
        copy, source = b.identity(value), writer.data[0] if writer.data else None
        if b.nodes[-1].op is writer.op and source and (source is value or source.is_constant):
            refuse(f"an operator has to write the output {output.name!r}")
        self.insert(b.nodes, writer, Origin(writer.origin, *(n.origin for n in self._matched)))
        return copy

    def _needed_nodes(self) -> dict[Node, None]:
        staged = [node for nodes, _, _ in self._insertions for node in nodes]
        effects = [node for node in staged if node.has_effects]
        wanted = [*self._replacements.values(), *self._outputs]
        wanted += [value for node in effects for value in node.operands]
        wanted += [value for operands in self._operands.values() for value in operands.values()]
        needed = staged if self._forced else upstream(wanted, within=set(staged)).union(effects)
        return dict.fromkeys(filter(set(needed).__contains__, staged))

    def _check(self) -> None:
        for node in self._removals:
            for value in node.outputs:
                readers = (u for u, i in value.uses if i not in self._operands.get(u, ()))
                is_used = value.is_output or any(user not in self._removals for user in readers)
                require(value in self._replacements or not is_used, f"{value.name!r} is still used")
        change = self.change()
        new, old = change.added, [*self._matched, *self._removals, *self._operands]
        if self.session.input_sizes.are_open and not any(node.op.is_opaque for node in old):
            safety.check_kernels(new, old, safety.LITERT_CHECKS)
        with at_stored_sizes([*new, *old]):
            safety.check_kernels(new, old, self.session.kernel_checks)
        safety.check_dense_scales(new, old)
        self._check_readers()
        declared, self.keeps = self.keeps, exactness.resolved(self.keeps, old, new)
        results = [*self._replacements, *(v for node in self._operands for v in node.outputs)]
        exactness.check(self.session, declared, self.keeps, old, results)
        if not self.session.step[0].grows_file:
            safety.check_growth(change.removed, new, list(self._replacements.values()))
        with at_stored_sizes([*new, *change.removed]):
            for check in self.session.edit_checks:
                check(change)
            self.session.pricing.check(self.session.step[0], change, self.graph)

    def _check_readers(self) -> None:
        """Some kernels do not take one tensor as both of their operands."""
        for user in (user for old in self._replacements for user in old.users):
            if not user.op.elementwise or user in self._removals:
                continue
            inputs = [self._replacements.get(value, value) for value in user.operands]
            if len(set(inputs)) < len(set(user.operands)):
                twin = user.copy(inputs)
                twin.outputs = user.outputs
                safety.check_kernels([twin], [user], [self.session.unsupported_reason])

    def change(self) -> Change:
        """What the commit would do."""
        created = list(self._needed_nodes())
        if len(self._insertions) > 1:
            _share_equal_constants(created)
        twins = {self._preview(node): node for node in self._operands}
        places = {
            node: place if isinstance(place, Node) else None
            for nodes, place, _ in self._insertions
            for node in nodes
        }
        writers = (value.producer for value in self._replacements if value.producer)
        leaving = list(dict.fromkeys([*self._removals, *writers, *self._operands]))
        new = [*created, *twins]
        needed = {*self._replacements.values(), *(v for node in new for v in node.operands)}
        return Change(safety.dying(leaving, needed), new, places | twins, self._replacements)

    def _preview(self, node: Node) -> Node:
        """A stand-in with the staged operands and options, for the checks."""
        twin = node.copy((dict(enumerate(node.inputs)) | self._operands[node]).values())
        twin.outputs = node.outputs
        for field, content in self._updates.get(node, {}).items():
            setattr(twin, field, content)
        safety.check_operands(twin)
        return twin

    def _apply(self, created: dict[Node, None]) -> None:
        for nodes, place, origin in self._insertions:
            for node in filter(created.__contains__, nodes):
                self._insert(node, place, origin)
        for subject, fields in self._updates.items():
            for field, content in fields.items():
                setattr(subject, field, content)
            (_graph_of(subject) or self.graph).touch()
        for action in self._actions:
            action()
        for node in self._operands:
            node.version = max(node.version, node.op.version(node))
        for node in self._removals:
            (node.graph or self.graph).remove(node)
        self._rewriter.disturbed += created
        self._substitute(created)
        gone = (*self._matched, *self._removals)
        unused = [*self._maybe_unused, *(v.producer for node in gone for v in node.operands)]
        for graph in dict.fromkeys(node.graph for node in unused if node):
            if graph:
                self.dead += graph.remove_dead(unused)

    def _insert(self, node: Node, place: Node | Graph, origin: Origin) -> None:
        """Give a new node its version and origin, and name the tensors that it brings along."""
        graph, before = (place, None) if isinstance(place, Graph) else (place.graph, place)
        assert graph
        source = self.session.model.source
        node.version = _version_beside(node, graph)
        node.origin = Origin(origin, node.origin) if node.origin else origin
        if before and _DEBUG_INFO in before.extras and not node.extras:
            node.extras = {_DEBUG_INFO: before.extras[_DEBUG_INFO]}
        for position, value in enumerate(node.inputs):
            if value and value.buffer and value.buffer.spill() and source:
                release_pages(source.source)
            if value and not value.name and value.position is None:
                is_index = not node.op.variadic and position in node.op.index_positions
                value.name = graph.fresh_name(node.op.operands[position] if is_index else "const")
        for value in node.outputs:
            value.name = value.name or graph.fresh_name(node.kind.lower())
        graph.insert(node, before)

    def _substitute(self, created: dict[Node, None]) -> None:
        """Where it can, the old value takes over the new producer, and so keeps its name."""
        graph, rewriter = self.graph, self._rewriter
        own_reads = {
            old: [use for use in old.uses if use[0] in upstream([new], within=created)]
            for old, new in self._replacements.items()
            if any(user in created for user, _ in old.uses)
        }
        heirs: dict[Value, Value] = {}
        for old, new in self._replacements.items():
            readers = [user for user, _ in old.uses]
            rewriter.disturbed += readers
            if old.shape != new.shape or (new.is_constant and old.elements is None):
                results = (value for reader in readers for value in reader.outputs)
                rewriter.shapes_sharpened |= not all(is_static(v.shape) for v in results)
            self._maybe_unused.append(old.producer)
            if new not in heirs and old.producer and (old.is_output or new.producer in created):
                former, heirs[new] = graph.redefine(old, new), old
            else:
                new.name = new.name or (old.name if new.position is None else "")
                former = old
                graph.replace_uses(old, heirs.get(new, new))
            for node, position in own_reads.get(old, ()):
                graph.set_input(node, position, former)
            if former is not old and former.uses:
                former.name = graph.fresh_name("inner")


def _set_operand(node: Node, position: int, value: Value, stem: str) -> None:
    assert node.graph
    value.name = value.name or (node.graph.fresh_name(stem) if value.position is None else "")
    node.graph.set_input(node, position, value)


def _move_after(node: Node, value: Value) -> None:
    assert node.graph
    if (place := node.graph.first_after(value)) is not node:
        node.graph.move(node, place)


def _graph_of(subject: Model | Graph | Node | Value) -> Graph | None:
    if isinstance(subject, Value):
        return next((node.graph for node in (subject.producer, *subject.users) if node), None)
    if isinstance(subject, Node):
        return subject.graph
    return subject if isinstance(subject, Graph) else None


def _version_beside(node: Node, graph: Graph) -> int:
    """Some converters state too low a version. A copy of such a node loads wherever that did."""
    needed = node.op.version(node)
    is_copy = needed > node.version > 1 and any(
        n.op is node.op and n.version == node.version and n.op.version(n) == needed for n in graph
    )
    return node.version if is_copy else max(node.version, needed)


def _share_equal_constants(created: list[Node]) -> None:
    """Several places may each build the same weights, which the file then holds once."""
    buffers: dict[bytes, Buffer] = {}
    for value in (value for node in created for value in node.operands):
        if (buffer := value.buffer) and not any(held.uses for held in buffer.holders):
            value.buffer = buffers.setdefault(bytes(buffer), buffer)
