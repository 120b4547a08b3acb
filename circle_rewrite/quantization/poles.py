"""Finds what has to stay float because a logarithm or a division needs its small numbers."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.ranges import is_never_negative, value_range
from circle_rewrite.ir import DType, Graph, Node, Value
from circle_rewrite.ir.walks import upstream
from circle_rewrite.ops import evaluate, real_constant
from circle_rewrite.quantization.ranges import FEW_ELEMENTS, covering
from circle_rewrite.quantization.statistics import TAIL_REACH, Histogram

_FEWEST_STEPS = 4
"""So far from zero the operand has to stay, since other samples come nearer."""
_SMALLEST_SHARE = 0.02
_WIDEST_BOUND = 1000
_SPIKE = 6
"""Times the size that nine numbers in ten stay below."""
EXPONENTIALS = ("EXP", "LOGISTIC", "SOFTMAX")
"""They make small numbers out of large ones, which integers hold well."""


class Poles(NamedTuple):
    reasons: dict[Node, str]
    """For each node that stays float."""
    causes: list[Node]
    """The logarithms and divisions whose operand comes near zero."""


def around_poles(graph: Graph, seen: Mapping[Value, Histogram], dtype: DType) -> Poles:
    found: dict[Node, str] = {}
    causes = []
    for node in filter(_has_infinite_pole, graph):
        operand = node.operands[node.op.pole or 0]
        numbers = seen.get(operand)
        if not numbers or not np.isfinite([numbers.low, numbers.high]).all():
            continue
        nearest = numbers.nearest_to_zero - TAIL_REACH * numbers.tails().towards_zero
        is_near = not nearest >= _FEWEST_STEPS * covering(numbers.low, numbers.high, dtype).scale
        may_cross, is_division = _may_cross_zero(operand, seen), len(node.operands) == 2
        if is_division and (may_cross or (is_near and _has_spikes(seen[node.output]))):
            # No error before it is small enough, and no range after it holds the result.
            nodes = {*upstream(node.operands), *_until_bounded(node)}
            found |= dict.fromkeys(nodes, f"the divisor of {node} comes near zero")
        elif may_cross or is_near:
            reason = f"{node} needs numbers that are too near zero for {dtype}"
            is_exposed = not is_division and _is_unguarded_magnitude(operand, seen)
            nodes = set(upstream([operand]) if is_exposed else _magnitudes(operand, seen))
            found |= dict.fromkeys(nodes, reason)
        if may_cross or is_near:
            causes.append(node)
    return Poles(found, causes)


def _may_cross_zero(value: Value, seen: Mapping[Value, Histogram]) -> bool:
    """Whether it has signed terms, and other samples may well bring it to zero."""
    numbers, terms = seen[value], [value, *(value.producer.data if value.producer else ())]
    is_signed = any(term in seen and seen[term].low < 0 for term in terms)
    is_in_reach = numbers.nearest_to_zero <= TAIL_REACH * numbers.tails().towards_zero
    return (
        is_signed
        and is_in_reach
        and not is_never_negative(value)
        and not _is_exponential(value.producer)
    )


def _is_unguarded_magnitude(value: Value, seen: Mapping[Value, Histogram]) -> bool:
    """Whether it is the size of one signed number, with next to nothing added.

    Any error in that number then spoils a few logarithms wholly. In a large tensor each sample has
    some of those, so the search sees what they cost. In a small one it would miss them.
    """
    numbers, guard = seen[value], max(value_range(value)[0], 0)
    if numbers.size >= FEW_ELEMENTS or numbers.magnitude(_SMALLEST_SHARE) < 2 * guard:
        return False
    while (node := value.producer) and node.op.elementwise and not _is_exponential(node):
        sources = {each for each in node.data if each in seen}
        if len(sources) != 1:
            break
        if seen[value := sources.pop()].low < 0:
            return True
    return False


def _is_exponential(node: Node | None) -> bool:
    return bool(node and node.kind in EXPONENTIALS)


def _has_spikes(seen: Histogram) -> bool:
    """A norm has none, however small its divisor: the dividend is then small too."""
    return not max(-seen.low, seen.high) <= _SPIKE * seen.magnitude(0.9)


def _has_infinite_pole(node: Node) -> bool:
    """An operator with an integer kernel saturates, and so stays finite."""
    if node.op.pole is None or node.pinned or DType.INT8 in (node.op.types or ()):
        return False
    operands = [real_constant(value) for value in node.operands]
    operands = [np.ones((), np.float32) if each is None else each for each in operands]
    operands[node.op.pole] = np.zeros((), np.float32)
    return not all(np.isfinite(each).all() for each in evaluate(node, operands) or ())


def _magnitudes(value: Value, seen: Mapping[Value, Histogram]) -> Iterator[Node]:
    """The operators that this small number comes through, back to where terms cancel.

    Sums and products of positive numbers keep relative errors. If the terms cancel in the model's
    first layer, that is a spectrum: its faint bands lie below the rounding noise of its input.
    """
    pending, met = [value], set()
    while pending:
        node = pending.pop().producer
        if not node or node in met:
            continue
        met.add(node)
        yield node
        if _is_exponential(node):
            continue
        if not _may_cancel(node, seen):
            pending += node.data
        elif not any(each.op.macs for each in upstream(node.operands)):
            yield from upstream(node.operands)


def _may_cancel(node: Node, seen: Mapping[Value, Histogram]) -> bool:
    def is_signed(value: Value) -> bool:
        numbers = real_constant(value)
        if numbers is not None:
            return bool(numbers.min(initial=0) < 0)
        return value not in seen or seen[value].low < 0

    return any(map(is_signed, (*node.data, node.output) if node.op.macs else node.outputs))


def _is_bounded(value: Value) -> bool:
    """The largest float bounds every ABS, and its root every SQRT, which is of no use."""
    is_logarithm = bool(value.producer and value.producer.kind == "LOG")
    return is_logarithm or bool(np.abs(value_range(value)).max() < _WIDEST_BOUND)


def _until_bounded(node: Node) -> Iterator[Node]:
    pending, met = [node], {node}
    for current in pending:
        yield current
        if not all(map(_is_bounded, current.outputs)):
            users = [u for value in current.outputs for u in value.users if u not in met]
            met.update(users)
            pending += users
