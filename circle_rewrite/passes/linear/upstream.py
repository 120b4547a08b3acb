"""A pattern for operators that lie some way upstream, beyond others that a rule can cross."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from circle_rewrite.ir import Node, Op, Value
from circle_rewrite.rewrite import Builder, Operator, Pattern, require
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.patterns import Source

Routes = Callable[[Node], Sequence[Sequence[Value]]]
"""The ways to cross a node. Each lists the operands that all have to be followed."""

LONGEST_PATH = 8
_MOST_NODES = 32


def first_operand(node: Node) -> list[list[Value]]:
    return [node.data[:1]]


def every_operand(node: Node) -> list[list[Value]]:
    return [node.data]


def either_operand(node: Node) -> list[list[Value]]:
    return [[value] for value in node.data]


def routes(*groups: tuple[Operator, Routes]) -> dict[Op, Routes]:
    return {op: route for operator, route in groups for op in operator.ops}


@dataclass(eq=False, repr=False)
class Upstream(Pattern):
    """One of `ends`, or a tree of crossable nodes that has only such ends."""

    ends: Operator
    crossable: Mapping[Op, Routes]

    def match(self, value: Value | None, state: Match) -> Iterator[Match]:
        if value:
            yield from self._reach(value, state, LONGEST_PATH)

    def admits(self, source: Source) -> bool:
        return source in self.ends.ops or source in self.crossable

    def _reach(self, value: Value, state: Match, depth: int) -> Iterator[Match]:
        node = value.producer
        if not node or node.pinned or len(state.removed) > _MOST_NODES:
            return
        if node.op in self.ends.ops:
            yield state.with_node(node, kept=False)
        elif depth and node.op in self.crossable and len(value.uses) == 1:
            for operands in self.crossable[node.op](node):
                yield from self._reach_all(operands, state.with_node(node, kept=False), depth - 1)

    def _reach_all(self, values: Sequence[Value], state: Match, depth: int) -> Iterator[Match]:
        for value in values[:-1]:
            if not (found := next(self._reach(value, state, depth), None)):
                return
            state = found
        yield from self._reach(values[-1], state, depth)


def rebuilt(b: Builder, node: Node, replace: Callable[[Value], Value]) -> Value:
    """A crossed node again, with `replace` applied to the operands that the match followed."""
    operands = []
    for value in node.inputs:
        if value and value.producer in b.match.removed:
            require(len(value.uses) == 1, f"{value.name!r} is used more than once")
            value = replace(value)
        operands.append(value)
    return b.like(node, *operands)
