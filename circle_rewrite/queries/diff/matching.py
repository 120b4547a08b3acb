"""Pairs the nodes of two graphs by their structure.

The surest pairs come first: nodes with the same graph on both sides of them, then on one side, then
with the same weights. From those, pairs spread to neighbours that are ever less alike.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, partial
from hashlib import sha1

from circle_rewrite.ir import Graph, Node, Value
from circle_rewrite.queries.diff.tensors import content_of, options_of, shape_of

Key = Callable[[Node], Hashable]


class Matching:
    def __init__(self, old: Graph, new: Graph) -> None:
        self.old, self.new = old, new
        self.inputs, self.outputs = _ports(old.inputs, new.inputs), _ports(old.outputs, new.outputs)
        self.nodes: dict[Node, Node] = {}
        self.values: dict[Value, Value] = dict(self.inputs)
        self._taken: set[Node] = set()
        self._label: Key = cache(_label)
        (before, after), weighted = self._surroundings(), self._if_weighted
        self._pair(old, new, lambda node: (before[node], after[node]), in_order=True)
        for key in (before.get, after.get, weighted):
            self._pair(old, new, key)
        keys: list[Key] = [self._label, _form, lambda node: node.kind]
        for count in range(1, len(keys) + 1):
            self._spread(keys[:count], guesses=False)
            self._spread(keys[:count])
        self._pair(old, new, lambda node: node.name and (node.kind, node.name))
        self._pair(old, new, _form)
        self._spread(keys)
        self._pair_between_pairs()

    def _surroundings(self) -> tuple[dict[Node, bytes], dict[Node, bytes]]:
        """For each node, a digest of all that leads to it, and one of all that follows."""
        before: dict[Node, bytes] = {}
        after: dict[Node, bytes] = {}
        for side, graph in enumerate((self.old, self.new)):
            starts = {pair[side]: number for number, pair in enumerate(self.inputs)}
            ends = {pair[side]: number for number, pair in enumerate(self.outputs)}
            for node in graph:
                sources = [
                    (before.get(v.producer), v.producer.outputs.index(v))
                    if v.producer
                    else starts.get(v)
                    for v in node.operands
                ]
                before[node] = _digest(self._label(node), sources)
            for node in reversed(list(graph)):
                readers = [
                    (ends.get(v), sorted((after.get(user, b""), place) for user, place in v.uses))
                    for v in node.outputs
                ]
                after[node] = _digest(self._label(node), readers)
        return before, after

    def _if_weighted(self, node: Node) -> Hashable:
        has_weights = any(value.is_constant and value.rank for value in node.data)
        return self._label(node) if has_weights else None

    def _pair(
        self, old: Iterable[Node], new: Iterable[Node], key: Key, in_order: bool = False
    ) -> list[Node]:
        """Pairs free nodes of one key: if it is theirs alone, or else `in_order`."""
        groups: dict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for side, nodes in enumerate((old, new)):
            for node in nodes:
                if node not in self._taken and (found := key(node)):
                    groups[found][side].append(node)
        paired = []
        for first, second in groups.values():
            if in_order or len(first) == len(second) == 1:
                for node, twin in zip(first, second, strict=False):
                    self._add(node, twin)
                    paired.append(node)
        return paired

    def _add(self, node: Node, twin: Node) -> None:
        self.nodes[node] = twin
        self._taken |= {node, twin}
        self.values.update(zip(node.outputs, twin.outputs, strict=False))

    def _spread(self, keys: Sequence[Key], guesses: bool = True) -> None:
        """To the readers and writers of tensors that correspond. A guess among several that are
        alike goes by their names, and then by their order."""

        def edges(node: Node) -> list[tuple[Value, Value]]:
            twin = self.nodes[node]
            sides = (node.operands, twin.operands), (node.outputs, twin.outputs)
            return [pair for first, second in sides for pair in zip(first, second, strict=False)]

        pending = deque([*self.inputs, *self.outputs, *(e for n in self.nodes for e in edges(n))])
        while pending:
            old, new = pending.popleft()
            writers = [[value.producer] if value.producer else [] for value in (old, new)]
            readers = [value.users if self.values.get(old) is new else [] for value in (old, new)]
            for key in keys:
                for first, second in (writers, readers):
                    paired = self._pair(first, second, partial(_with_name, key)) if guesses else []
                    paired += self._pair(first, second, key, in_order=guesses)
                    pending += (edge for node in paired for edge in edges(node))

    def _pair_between_pairs(self) -> None:
        """An operator that took the place of one of another kind."""
        for node in self.old:
            sources = [self.values.get(v) for v in node.operands if not v.is_constant]
            if node in self._taken or not (sources and sources[0] and node.outputs):
                continue
            readers = {self.nodes.get(user) for user in node.output.users}
            for other in sources[0].users:
                is_free = other not in self._taken and other.outputs
                reads_alike = sources == [v for v in other.operands if not v.is_constant]
                if is_free and reads_alike and readers == set(other.output.users):
                    self._add(node, other)
                    break


def _ports(old: Sequence[Value], new: Sequence[Value]) -> list[tuple[Value, Value]]:
    """By name, and what is left in order."""
    left, pairs = list(new), {}
    for place, value in enumerate(old):
        if twin := next((each for each in left if each.name == value.name), None):
            pairs[place] = twin
            left.remove(twin)
    pairs |= zip([place for place in range(len(old)) if place not in pairs], left, strict=False)
    return [(old[place], pairs[place]) for place in sorted(pairs)]


def _label(node: Node) -> Hashable:
    """All that the node itself says."""
    constants = [value and value.is_constant and content_of(value) for value in node.inputs]
    return _digest(node.kind, options_of(node), constants, list(map(content_of, node.outputs)))


def _form(node: Node) -> Hashable:
    tensors = [*(value for value in node.operands if value.is_constant), *node.outputs]
    return node.kind, repr(list(map(shape_of, tensors)))


def _with_name(key: Key, node: Node) -> Hashable:
    return key(node), node.name


def _digest(*parts: object) -> bytes:
    return sha1(repr(parts).encode()).digest()
