"""What differs between two graphs whose nodes are paired. Each cause is told once."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import zip_longest

from circle_rewrite.ir import DType, Node, Value
from circle_rewrite.queries.diff.changes import Change, Detail
from circle_rewrite.queries.diff.matching import Matching
from circle_rewrite.queries.diff.tensors import (
    constant_details,
    content_of,
    options_of,
    shape_of,
    type_details,
)


def graph_changes(matching: Matching, number: int) -> Iterator[Change]:
    comparison = _Comparison(matching, number)
    changes = (*comparison.ports("inputs"), *comparison.nodes(), *comparison.ports("outputs"))
    return (change._replace(subgraph=number) for change in changes)


class _Comparison:
    def __init__(self, matching: Matching, number: int) -> None:
        self._matching, self._is_main = matching, not number
        self._paired = {*matching.values, *matching.values.values()}
        self._places = {n: i for g in (matching.old, matching.new) for i, n in enumerate(g)}
        self._variables: dict[Value, Value] = {}
        self._users: dict[Hashable, list[Node]] = {}
        for node in matching.old:
            for key in _state_of(node):
                self._users.setdefault(key, []).append(node)

    def ports(self, side: str) -> Iterator[Change]:
        matching, part = self._matching, side[:-1]
        pairs, old, new = (getattr(each, side) for each in (matching, matching.old, matching.new))
        kept = [
            [v for v in ports if v in paired]
            for ports, paired in ((old, dict(pairs)), (new, {n for _, n in pairs}))
        ]
        for before, after in pairs:
            details = list(type_details("", before, after))
            if shape_of(before) != shape_of(after):
                details.insert(0, Detail("shape", shape_of(before), shape_of(after)))
            if before.name != after.name and self._is_main:
                details.insert(0, Detail("name", before.name, after.name))
            if kept[0].index(before) != kept[1].index(after):
                details.append(Detail("position", old.index(before), new.index(after)))
            if side == "outputs":
                details += self._operand("source", before, after, None)
            if details:
                yield Change("changed", part, after.name, details)
        # An interface may list a tensor twice.
        gone = Counter(old) - Counter(before for before, _ in pairs)
        come = Counter(new) - Counter(after for _, after in pairs)
        yield from (Change("removed", part, v.name, [_typed(v)]) for v in gone.elements())
        yield from (Change("added", part, v.name, [_typed(v)]) for v in come.elements())

    def nodes(self) -> Iterator[Change]:
        """In the new graph's order. What is gone follows the node that it followed."""
        twins, last = self._matching.nodes, None
        gone: dict[Node | None, list[Change]] = defaultdict(list)
        for node in self._matching.old:
            if node in twins:
                last = twins[node]
            else:
                gone[last].append(Change("removed", node.kind, node.name, _summary(node)))
        formers = {twin: node for node, twin in twins.items()}
        yield from gone.get(None, ())
        for node in self._matching.new:
            if node not in formers:
                yield Change("added", node.kind, node.name, _summary(node))
            elif details := self._details(formers[node], node):
                yield Change("changed", node.kind, node.name, details)
            yield from gone.get(node, ())

    def _details(self, old: Node, new: Node) -> list[Detail]:
        if old.kind != new.kind:
            return [Detail("operator", old.kind, new.kind)]
        before, after = options_of(old), options_of(new)
        details = [
            Detail(name, before.get(name), after.get(name))
            for name in before | after
            if before.get(name) != after.get(name)
        ]
        for place, pair in enumerate(zip_longest(old.inputs, new.inputs)):
            is_named = place < len(new.op.operands) - new.op.variadic
            name = new.op.operands[place] if is_named else f"operand {place}"
            axis = {"filter": new.op.filter_axis, "bias": 0}.get(name)
            details += self._operand(name, *pair, axis)
        for place, (first, second) in enumerate(zip_longest(old.intermediates, new.intermediates)):
            if first and second:
                details += type_details(f"intermediate {place} ", first, second)
        return [*details, *self._results(old, new, bool(details)), *self._order(old, new)]

    def _results(self, old: Node, new: Node, is_changed: bool) -> Iterator[Detail]:
        """Without what only follows from an operand, which has its own line."""
        if len(old.outputs) != len(new.outputs):
            yield Detail("results", len(old.outputs), len(new.outputs))
        computed = [[v for v in node.operands if not v.is_constant] for node in (old, new)]
        has_same_shapes = list(map(shape_of, computed[0])) == list(map(shape_of, computed[1]))
        for place, (before, after) in enumerate(zip(old.outputs, new.outputs, strict=False)):
            what = f"result {place} " if new.outputs[1:] else "result "
            if shape_of(before) != shape_of(after) and (is_changed or has_same_shapes):
                yield Detail(f"{what}shape", shape_of(before), shape_of(after))
            sides = zip((before, after), computed, strict=True)
            if not all(data and not any(type_details("", v, data[0])) for v, data in sides):
                yield from type_details(what, before, after)

    def _operand(
        self, name: str, old: Value | None, new: Value | None, axis: int | None
    ) -> Iterator[Detail]:
        if not (old and new) or old.is_constant != new.is_constant:
            if old or new:
                yield Detail(name, _source(old), _source(new))
        elif old.is_constant:
            yield from constant_details(name, old, new, axis)
        elif not any(value.producer or value.is_input for value in (old, new)):
            if content_of(old) != content_of(new):
                yield Detail(f"{name} shape", shape_of(old), shape_of(new))
                yield from type_details(f"{name} ", old, new)
            if self._variables.setdefault(old, new) is not new or len(old.uses) != len(new.uses):
                yield Detail(name, text="other operators share this variable")
        elif self._matching.values.get(old) is not new and not any(map(self._is_told, (old, new))):
            yield Detail(name, _source(old), _source(new))

    def _is_told(self, value: Value) -> bool:
        """A tensor that only one graph has is told of with its operator, or as an input."""
        return value not in self._paired and bool(value.producer or value.is_input)

    def _order(self, old: Node, new: Node) -> Iterator[Detail]:
        """Order only matters among the operators of one variable."""
        twins, places = self._matching.nodes, self._places
        for other in (user for key in _state_of(old) for user in self._users[key] if user in twins):
            is_swapped = places[other] < places[old] and places[twins[other]] > places[new]
            if is_swapped and {other.kind, old.kind} != {"READ_VARIABLE"}:
                yield Detail("order", text=f"it now runs before {twins[other]}")
                return


def _state_of(node: Node) -> Iterator[Hashable]:
    """Handles with equal options name one variable."""
    for value in node.operands:
        if value.dtype is DType.RESOURCE and value.producer:
            yield repr(options_of(value.producer))
        elif value.dtype is DType.RESOURCE or value.is_variable:
            yield value


def _source(value: Value | None) -> str | None:
    if not value:
        return None
    return "a constant" if value.is_constant else value.name or "a computed tensor"


def _typed(value: Value, what: str = "type") -> Detail:
    return Detail(what, text=f"{value.dtype} {shape_of(value)}")


def _summary(node: Node) -> list[Detail]:
    found = [_typed(node.filter, "filter")] if node.op.is_layer and node.filter else []
    return [*found, *(_typed(value, "result") for value in node.outputs[:1])]
