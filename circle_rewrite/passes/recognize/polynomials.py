"""Matches arithmetic as a polynomial, so that its order and grouping do not matter."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from circle_rewrite.ir import DType, Node, Op, Value
from circle_rewrite.ops.functions import FUSED_CLAMPS
from circle_rewrite.passes.shared.patterns import Arithmetic
from circle_rewrite.passes.shared.values import scalar
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.operators import Neg, Pow, Square
from circle_rewrite.rewrite.patterns import NodePattern, Operator, Source

Polynomial = dict[tuple[int, int], float]
"""Coefficients by the powers of x and of a gate's result."""

_Algebraic = Arithmetic | Neg | Square | Pow
_MAX_DEPTH = 6
_OUTER_DEPTH = 4
_MAX_POWER = 3
_X: Polynomial = {(1, 0): 1.0}
_GATE: Polynomial = {(0, 1): 1.0}


class Gating(NamedTuple):
    """x * (offset + gain * gate(inner(x)))"""

    gate: Op
    inner: dict[int, float]
    """Coefficients by the power of x."""
    offset: float
    gain: float


@dataclass(eq=False, repr=False)
class _Gated(NodePattern):
    """What `gated` makes."""

    gates: frozenset[Op] = frozenset()

    def own_labels(self) -> set[str]:
        return {"x", "gating"}

    def admits_operands(self, op: object, sources: Sequence[Source]) -> bool:
        return any(s in self.ops or s in self.gates for s in sources)

    def match_node(self, node: Node, state: Match) -> Iterator[Match]:
        if not is_arithmetic(node):
            return
        for result in _upstream(node, _OUTER_DEPTH):
            if (gate := result.producer) and (function := _function_of(gate)) in self.gates:
                for x in _upstream(gate, _MAX_DEPTH):
                    if len(x.uses) > 1 and (x not in gate.inputs or gate.op in self.ops):
                        yield from _match_gating(node, gate, function, x, state)


def gated(gates: Iterable[Operator]) -> NodePattern:
    """Any arithmetic that equals a `Gating` with one of these gates. Binds `x` and `gating`.

    A gate is an operator of one operand, or the fused activation of an arithmetic operator.
    """
    return _Gated(_Algebraic.ops, (), True, gates=frozenset(op for g in gates for op in g.ops))


def is_arithmetic(node: Node) -> bool:
    is_float = _Algebraic.matches(node) and node.output.dtype is DType.FLOAT32
    return is_float and not node.options.get("activation")


def _function_of(node: Node) -> Op | None:
    """The function of one operand that the node applies last."""
    if node.pinned or len(node.outputs) != 1:
        return None
    if node.op not in _Algebraic.ops:
        return node.op if len(node.inputs) == len(node.operands) == 1 else None
    return FUSED_CLAMPS.get(node.options.get("activation", 0))


def _upstream(start: Node, depth: int) -> list[Value]:
    """The node's operands and those of the arithmetic that only it needs, nearest first."""
    found: dict[Value, None] = {}
    seen, nodes = {start}, [start]
    for _ in range(depth):
        values = [value for node in nodes for value in node.inputs if value and not value.buffer]
        found.update(dict.fromkeys(values))
        nodes = [
            node
            for value in values
            if (node := value.producer)
            and node not in seen
            and is_arithmetic(node)
            and all(user in seen for user, _ in value.uses)
        ]
        if not nodes:
            break
        seen.update(nodes)
    return list(found)


def _match_gating(root: Node, gate: Node, function: Op, x: Value, state: Match) -> Iterator[Match]:
    outside, inside = _Reader({x: _X, gate.output: _GATE}), _Reader({x: _X})
    outer = outside.result_of(root)
    if not outer or (1, 1) not in outer or outer.keys() - {(1, 0), (1, 1)}:
        return
    is_fused = gate.op in _Algebraic.ops
    if not (inner := inside.result_of(gate) if is_fused else inside.read(gate.operands[0])):
        return
    for node in (*reversed(outside.nodes), gate, *reversed(inside.nodes)):
        state = state.with_node(node, kept=False)
    coefficients = {power: c for (power, _), c in inner.items()}
    gating = Gating(function, coefficients, outer.get((1, 0), 0), outer[1, 1])
    yield state.bind("x", x).bind("gating", gating).with_leaf(x)


class _Reader:
    """Expresses values in terms of some given ones. None means that it cannot."""

    def __init__(self, given: dict[Value, Polynomial | None]) -> None:
        self._known = given
        self.nodes: list[Node] = []
        """What it has read, operands first."""

    def read(self, value: Value, depth: int = 0) -> Polynomial | None:
        if value not in self._known:
            node = value.producer
            if node and is_arithmetic(node) and depth < _MAX_DEPTH:
                self._known[value] = self.result_of(node, depth + 1)
            else:
                number = scalar(value)
                is_finite = number is not None and math.isfinite(number)
                self._known[value] = {(0, 0): number or 0.0} if is_finite else None
        return self._known[value]

    def result_of(self, node: Node, depth: int = 0) -> Polynomial | None:
        operands = []
        for value in node.operands:
            if (operand := self.read(value, depth)) is None:
                return None
            operands.append(operand)
        self.nodes.append(node)
        result = _apply(node.kind, operands[0], operands[-1])
        if result is None or any(max(powers) > _MAX_POWER for powers in result):
            return None
        return {powers: c for powers, c in result.items() if c}


def _apply(kind: str, left: Polynomial, right: Polynomial) -> Polynomial | None:
    if kind in ("MUL", "SQUARE"):
        return _product(left, right)
    if kind == "NEG":
        return _product(left, {(0, 0): -1})
    if kind in ("ADD", "SUB"):
        sign = 1 if kind == "ADD" else -1
        return {key: left.get(key, 0) + sign * right.get(key, 0) for key in left | right}
    if right.keys() != {(0, 0)} or not (number := right[0, 0]):
        return None
    if kind == "DIV":
        return _product(left, {(0, 0): 1 / number})
    return reduce(_product, [left] * int(number)) if number in range(1, _MAX_POWER + 1) else None


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    total: Polynomial = defaultdict(float)
    for (i, j), a in left.items():
        for (k, m), b in right.items():
            total[i + k, j + m] += a * b
    return total
