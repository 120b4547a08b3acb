"""Patterns: expressions that are matched from a root node toward its inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

import numpy as np

from circle_rewrite.ir import Node, Op, Value
from circle_rewrite.ops import builtin_op, custom_op, op_by_spelling, real_constant, stored_constant
from circle_rewrite.ops.evaluation import UNPACKING
from circle_rewrite.rewrite.match import Match

ANY: Any = "any"
"""As an option: any value. As `options=ANY`: any value for all but the fused activation."""

Source = Op | bool
"""Where an operand comes from: its producer's operator, or whether it is a constant."""

_UNPACKING = tuple(map(builtin_op, UNPACKING))


def source_of(value: Value | None) -> Source:
    if value is None:
        return False
    return value.producer.op if value.producer else value.is_constant


class Pattern:
    """Arithmetic on patterns builds patterns, and `a | b` matches either."""

    def match(self, value: Value | None, state: Match) -> Iterator[Match]:
        """Every way to extend the match so that this pattern stands for `value`."""
        raise NotImplementedError

    def admits(self, source: Source) -> bool:
        """False if no value from this source can match: a cheap test for the rule index."""
        return True

    def parts(self) -> Sequence[Pattern]:
        return ()

    def own_labels(self) -> set[str]:
        return set()

    def walk(self) -> set[Pattern]:
        """This pattern and all below it. Patterns share parts, so each is visited once."""
        seen, pending = {self}, [self]
        while pending:
            fresh = set(pending.pop().parts()) - seen
            seen |= fresh
            pending += fresh
        return seen

    def named(self, label: str) -> Pattern:
        """Also give the rule the matched value under this label."""
        return Labelled(self, label, {})

    def giving(self, **constants: Any) -> Pattern:
        """Give the rule these arguments when this alternative is the one that matched."""
        return Labelled(self, None, constants)

    def __or__(self, other: Pattern | float) -> Pattern:
        return Either((self, as_pattern(other)))

    def __neg__(self) -> NodePattern:
        return Operator.spelled("Neg")(self)

    def __add__(self, other: Pattern | float) -> NodePattern:
        return Operator.spelled("Add")(self, other)

    def __sub__(self, other: Pattern | float) -> NodePattern:
        return Operator.spelled("Sub")(self, other)

    def __rsub__(self, other: float) -> NodePattern:
        return Operator.spelled("Sub")(other, self)

    def __mul__(self, other: Pattern | float) -> NodePattern:
        return Operator.spelled("Mul")(self, other)

    def __truediv__(self, other: Pattern | float) -> NodePattern:
        return Operator.spelled("Div")(self, other)

    def __rtruediv__(self, other: float) -> NodePattern:
        return Operator.spelled("Div")(other, self)

    __radd__ = __add__
    __rmul__ = __mul__


def as_pattern(operand: Pattern | float) -> Pattern:
    return operand if isinstance(operand, Pattern) else Number(operand)


@dataclass(eq=False, repr=False)
class Var(Pattern):
    """Any value. A label that appears twice means the same value twice."""

    label: str
    optional: bool = False
    """Also match an operand that is left out, as None."""

    def match(self, value: Value | None, state: Match) -> Iterator[Match]:
        if value is None:
            if self.optional and state.bindings.get(self.label) is None:
                yield state.bind(self.label, None)
        elif self.label not in state.bindings:
            yield state.bind(self.label, value).with_leaf(value)
        elif (bound := state.bindings[self.label]) is value:
            yield state
        else:
            yield from state.despite(
                "{!r} and {!r} are not the same value", bound and bound.name, value.name
            )

    def own_labels(self) -> set[str]:
        return {self.label}


class Weights(Var):
    """A constant, also after DEQUANTIZE or DENSIFY. The rule gets the value, still unread."""

    def match(self, value: Value | None, state: Match) -> Iterator[Match]:
        if value is None or stored_constant(value):
            yield from super().match(value, state)
        else:
            yield from state.despite("{!r} is not a constant", value.name)

    def admits(self, source: Source) -> bool:
        return self.optional or source is True or source in _UNPACKING


class Const(Weights):
    """A constant, also after DEQUANTIZE or DENSIFY. The rule gets its numbers, read-only."""


@dataclass(eq=False, repr=False)
class Number(Pattern):
    """A constant whose elements all equal `number`. A bare number in a pattern means this."""

    number: float
    tolerance: float | None = None
    """Relative. By default 0 if float32 holds the number exactly, and 1e-5 if not."""

    def match(self, value: Value | None, state: Match) -> Iterator[Match]:
        if value and self._equals(value):
            yield state.with_leaf(value)
        elif value:
            yield from state.despite("{!r} is not the constant {:g}", value.name, self.number)

    def admits(self, source: Source) -> bool:
        return source is True or source in _UNPACKING

    def _equals(self, value: Value) -> bool:
        numbers = real_constant(value)
        if numbers is None or not numbers.size or numbers.dtype.kind not in "fiu":
            return False
        tolerance = self.tolerance
        if tolerance is None:
            tolerance = 0 if float(np.float32(self.number)) == self.number else 1e-5
        first = numbers.flat[0]
        return math.isclose(first, self.number, rel_tol=tolerance) and bool(
            (numbers == first).all()
        )


@dataclass(eq=False, repr=False)
class Either(Pattern):
    """Labels that only the other alternatives bind reach the rule as None."""

    alternatives: tuple[Pattern, ...]

    def match(self, value: Value | None, state: Match) -> Iterator[Match]:
        for alternative in self.alternatives:
            yield from alternative.match(value, state)

    def admits(self, source: Source) -> bool:
        return any(alternative.admits(source) for alternative in self.alternatives)

    def parts(self) -> Sequence[Pattern]:
        return self.alternatives


@dataclass(eq=False, repr=False)
class Labelled(Pattern):
    """What `named` and `giving` make."""

    pattern: Pattern
    label: str | None
    constants: dict[str, Any]

    def match(self, value: Value | None, state: Match) -> Iterator[Match]:
        for found in self.pattern.match(value, state):
            if bound := self.bound(value, found):
                yield bound

    def bound(self, value: Value | None, state: Match) -> Match | None:
        if self.label and state.bindings.get(self.label, value) is not value:
            return None
        extra = {**self.constants, self.label: value} if self.label else self.constants
        return state._replace(bindings={**state.bindings, **extra})

    def admits(self, source: Source) -> bool:
        return self.pattern.admits(source)

    def parts(self) -> Sequence[Pattern]:
        return (self.pattern,)

    def own_labels(self) -> set[str]:
        return {*self.constants, *([self.label] if self.label else [])}


@dataclass(eq=False, repr=False)
class NodePattern(Pattern):
    """A node. Using one such pattern twice means the same node twice."""

    ops: frozenset[Op]
    operands: tuple[Pattern, ...]
    takes_rest: bool
    options: dict[str, Any] = field(default_factory=dict)
    label: str | None = None
    is_kept: bool = False

    def node(self, label: str) -> NodePattern:
        """Also give the rule the matched node under this label."""
        return replace(self, label=label)

    def kept(self) -> NodePattern:
        """Let the node have users outside the match. It then stays for them."""
        return replace(self, is_kept=True)

    def match(self, value: Value | None, state: Match) -> Iterator[Match]:
        if value is None:
            return
        if self in state.bindings:
            if state.bindings[self] is value:
                yield state
        elif value.producer and value.producer.op in self.ops:
            yield from self.match_node(value.producer, state.bind(self, value))
        elif state.max_mismatches and len(state.removed) > 1:
            expected = " or ".join(sorted(op.name for op in self.ops))
            yield from state.despite("{!r} does not come from {}", value.name, expected)

    def match_node(self, node: Node, state: Match) -> Iterator[Match]:
        inputs, count = node.inputs, len(self.operands)
        if node.pinned or not (self.takes_rest or all(v is None for v in inputs[count:])):
            return
        if state.bindings.get(self.label, node) is not node:
            return
        state = state.with_node(node, self.is_kept)
        if self.label:
            state = state.bind(self.label, node)
        if not (with_options := self._match_options(node, state)):
            return
        inputs = inputs + [None] * (count - len(inputs))
        yield from self._match_operands(inputs, 0, with_options)
        if node.op.commutative and count and inputs[0] is not inputs[1]:
            yield from self._match_operands(inputs[::-1], 0, with_options)

    def _match_options(self, node: Node, state: Match) -> Match | None:
        stated, options = self.options, node.options
        for name, wanted in ({**node.op.neutral, **stated} if stated else node.op.neutral).items():
            is_free = "options" in stated and name != "activation" and name not in stated
            if wanted is ANY or is_free:
                continue
            if isinstance(wanted, Var):
                if wanted.label not in state.bindings:
                    state = state.bind(wanted.label, options.get(name))
                wanted = state.bindings[wanted.label]
            if options.get(name, wanted) != wanted:
                is_fused = name == "activation" and not wanted
                complaint = "{} has a fused activation" if is_fused else "{} has {} = {}, not {}"
                near_misses = state.despite(complaint, node, name, options[name], wanted)
                if not (near_miss := next(near_misses, None)):
                    return None
                state = near_miss
        return state

    def _match_operands(
        self, inputs: list[Value | None], position: int, state: Match
    ) -> Iterator[Match]:
        if position == len(self.operands):
            yield state
            return
        for found in self.operands[position].match(inputs[position], state):
            yield from self._match_operands(inputs, position + 1, found)

    def admits(self, source: Source) -> bool:
        return source in self.ops

    def admits_operands(self, op: Op, sources: Sequence[Source]) -> bool:
        orders = (sources, sources[::-1]) if op.commutative else (sources,)
        return any(
            all(p.admits(s) for p, s in zip(self.operands, order, strict=False)) for order in orders
        )

    def parts(self) -> Sequence[Pattern]:
        return self.operands

    def own_labels(self) -> set[str]:
        bound = {value.label for value in self.options.values() if isinstance(value, Var)}
        return bound | ({self.label} if self.label else set())


@dataclass(eq=False, repr=False)
class Operator:
    """One operator, or a choice such as `Add | Sub`. Calling it makes a pattern."""

    ops: frozenset[Op]

    @staticmethod
    def spelled(spelling: str) -> Operator:
        return Operator(frozenset([op_by_spelling(spelling)]))

    def __or__(self, other: Operator) -> Operator:
        return Operator(self.ops | other.ops)

    def __call__(self, *operands: Any, **options: Any) -> NodePattern:
        """Operands are patterns or numbers, and a final `...` takes whatever else there is.

        An option is a value that it must have, a `Var` that receives it, or ANY. Options that
        are not mentioned must be neutral.
        """
        for name in options:
            if name != "options" and not any(name in op.defaults for op in self.ops):
                raise TypeError(f"{sorted(map(repr, self.ops))} have no option {name!r}")
        takes_rest = bool(operands) and operands[-1] is ...
        patterns = tuple(map(as_pattern, operands[: len(operands) - takes_rest]))
        return NodePattern(self.ops, patterns, takes_rest, options)

    def any(self, label: str) -> NodePattern:
        """Any such node, whatever its operands and options. The rule answers for all of them."""
        return NodePattern(self.ops, (), True, {"options": ANY, "activation": ANY}, label)

    def matches(self, node: Node | None) -> TypeGuard[Node]:
        """Whether the node is such an operator, and free to be rewritten."""
        return node is not None and node.op in self.ops and not node.pinned


def Custom(*names: str) -> Operator:  # noqa: N802 - it stands among `Add` and `Mul` in patterns.
    """Custom operators by name. A rule that names one vouches that it has no effects."""
    return Operator(frozenset(map(custom_op, names)))
