"""A subgraph: nodes in execution order, and the edits that keep use lists right."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from circle_rewrite.ir.node import Node
from circle_rewrite.ir.value import NO_EXTRAS, Value


class Graph:
    def __init__(self, name: str = "") -> None:
        self.name = name
        self.inputs: tuple[Value, ...] = ()
        self.outputs: tuple[Value, ...] = ()
        self.unused: list[Value] = []
        """Tensors of the file that nothing refers to."""
        self.control_edges: list[tuple[Node, Node]] = []
        self.extras = NO_EXTRAS
        self.revision = 0
        """Counts edits since the graph was read."""
        self._first: Node | None = None
        self._last: Node | None = None
        self._listed: list[Node] | None = None
        self._size = 0
        self._taken_names: set[str] | None = None
        self._name_counter = 0

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}>"

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Node]:
        """The nodes as they are now, in execution order. The graph may be edited meanwhile."""
        if self._listed is None:
            self._listed, node = [], self._first
            while node:
                self._listed.append(node)
                node = node.next
        return iter(self._listed)

    def values(self) -> list[Value]:
        """Every tensor, in the order that a file gets them: as they were read, then new ones."""
        found: dict[Value | None, None] = dict.fromkeys(self.inputs)
        for node in self:
            found.update(dict.fromkeys((*node.inputs, *node.outputs, *node.intermediates)))
        found.update(dict.fromkeys((*self.outputs, *self.unused)))
        values = [value for value in found if value]
        for value in values:
            if value.quantization and value.quantization.scheme:
                parameters = dict.fromkeys(value.quantization.scheme.tensors)
                values.extend(tensor for tensor in parameters if tensor not in found)
                found.update(parameters.items())
        return sorted(values, key=lambda value: (value.position is None, value.position))

    def set_interface(self, inputs: Iterable[Value], outputs: Iterable[Value]) -> None:
        for value in (*self.inputs, *self.outputs):
            value.is_input = value.is_output = False
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        for value in self.inputs:
            value.is_input = True
        for value in self.outputs:
            value.is_output = True
        self.touch()

    def touch(self) -> None:
        """Note a change that was made on a node or value directly."""
        self.revision += 1

    def insert(self, node: Node, before: Node | None = None) -> None:
        """Add a node before another, or at the end."""
        self._link(node, before)
        node.graph = self
        self._size += 1
        for position, value in enumerate(node.inputs):
            if value:
                value.uses[node, position] = None

    def remove(self, node: Node) -> None:
        self._unlink(node)
        node.graph = None
        self._size -= 1
        for position, value in enumerate(node.inputs):
            if value:
                del value.uses[node, position]

    def move(self, node: Node, before: Node | None = None) -> None:
        self._unlink(node)
        self._link(node, before)

    def first_after(self, value: Value) -> Node | None:
        """The first node that could read this value."""
        return value.producer.next if value.producer else self._first

    def set_input(self, node: Node, position: int, value: Value | None) -> None:
        node.inputs += [None] * (position + 1 - len(node.inputs))
        if old := node.inputs[position]:
            del old.uses[node, position]
        node.inputs[position] = value
        if value:
            value.uses[node, position] = None
        self.touch()

    def replace_uses(self, old: Value, new: Value) -> None:
        """Make every node that reads `old` read `new`. Graph outputs stay as they are."""
        for node, position in list(old.uses):
            self.set_input(node, position, new)

    def redefine(self, old: Value, new: Value) -> Value:
        """Have the producer of `new` write `old` instead, so that `old` keeps its identity.

        Its name, its users and its place in the interface and in signatures all survive. Returns
        the tensor that the former producer of `old` now writes.
        """
        producer, orphan = new.producer, Value(old.name, old.dtype, old.shape, old.quantization)
        assert producer
        if former := old.producer:
            orphan.producer = former
            former.outputs[former.outputs.index(old)] = orphan
        producer.outputs[producer.outputs.index(new)] = old
        old.producer, new.producer = producer, None
        old.shape, old.elements = new.shape, new.elements
        self.replace_uses(new, old)
        self.touch()
        return orphan

    def remove_dead(self, candidates: Iterable[Node | None]) -> list[Node]:
        """Remove the candidates that nothing needs, and whatever only they needed."""
        removed = []
        pending = list(candidates)
        while pending:
            node = pending.pop()
            if node and node.graph is self and not node.has_effects and is_unused(node):
                self.remove(node)
                removed.append(node)
                pending.extend(value.producer for value in node.operands)
        return removed

    def fresh_name(self, stem: str) -> str:
        if self._taken_names is None:
            self._taken_names = {value.name for value in self.values()}
        while True:
            self._name_counter += 1
            if (name := f"{stem}_{self._name_counter}") not in self._taken_names:
                return name

    def _link(self, node: Node, before: Node | None) -> None:
        node.previous, node.next = before.previous if before else self._last, before
        self._join(node.previous, node)
        self._join(node, before)

    def _unlink(self, node: Node) -> None:
        self._join(node.previous, node.next)
        node.previous = node.next = None

    def _join(self, earlier: Node | None, later: Node | None) -> None:
        if earlier:
            earlier.next = later
        else:
            self._first = later
        if later:
            later.previous = earlier
        else:
            self._last = earlier
        self._listed = None
        self.revision += 1


def is_unused(node: Node) -> bool:
    return not any(value.uses or value.is_output for value in node.outputs)
