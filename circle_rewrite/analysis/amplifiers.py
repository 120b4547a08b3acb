"""Finds the float values in which a change of the last bit would become a visible error.

floor(x / 49) is 1 at x = 49 and floor(x * (1 / 49)) is 0, and such inputs are common.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum

import numpy as np

from circle_rewrite.analysis.ranges import value_range
from circle_rewrite.ir import DType, Model, Node, Value
from circle_rewrite.ops import constant, stored_constant
from circle_rewrite.ops.propagation import CALLS, handovers

_SMALL_PHASE = 64
_FEWEST_LEARNED_WEIGHTS = 10
_ROUNDING_NOISE = 1e-4
_FINEST_ROUND_WEIGHT = 1 / 256


class Risk(Enum):
    """Each value says what the operator does to an error."""

    STEP = "would turn a change in the last bit into a whole step"
    QUANTIZED = "would round other floats, and its integers have to keep their bits"
    """By chance, after learned weights. It only counts for a result that promises those bits."""
    PHASE = "would turn the last bit of a large phase into a visible error"
    CANCELLED = "would magnify a change in the last bit of terms that cancel"
    THROUGH_ZERO = "would magnify a change in the last bit, since its divisor passes through zero"
    """Unlike a tie, that happens for ordinary inputs, whatever the weights before it."""
    NEAR_POLE = "would magnify a change in the last bit, since terms may cancel here"
    """The value itself may round anew, as long as its error stays relative to its size."""


class Amplifiers:
    """For each value, the operators that would amplify its error. Edits only add to that."""

    def __init__(self, model: Model) -> None:
        self._risks: dict[Value, dict[Risk, Node]] = defaultdict(dict)
        self.has_objected = False
        self._sources = _sources_across_graphs(model)
        self.add(model.nodes())

    def add(self, nodes: Iterable[Node]) -> None:
        """Take in nodes that are new, or that read other values than before."""
        pending = [found for node in nodes if node.graph for found in self._at_operands(node)]
        while pending:
            value, risk, blamed = pending.pop()
            if value.dtype.is_float and risk not in self._risks[value]:
                self._risks[value][risk] = blamed
                pending += ((source, risk, blamed) for source in self._sources.get(value, ()))
                if value.producer:
                    pending += _through(value.producer, risk, blamed)

    def _at_operands(self, node: Node) -> Iterator[tuple[Value, Risk, Node]]:
        yield from ((value, risk, node) for value, risk in _own_risks(node))
        for value in node.outputs:
            for risk, blamed in self._risks.get(value, {}).items():
                yield from _through(node, risk, blamed)

    def reason(
        self, results: Iterable[Value], replaced: list[Node], is_strict: bool = False
    ) -> str | None:
        """Why these nodes must not give these results with other rounding."""
        for value in results:
            for risk, blamed in self._risks.get(value, {}).items():
                if risk is Risk.QUANTIZED and not is_strict:
                    continue
                # Sums of learned weights land on a tie or a whole number only by chance.
                if risk is Risk.STEP and any(map(has_learned_weights, replaced)):
                    continue
                if risk is not Risk.NEAR_POLE or any(map(_may_cancel, replaced)):
                    self.has_objected = True
                    return f"{blamed} {risk.value}"
        return None


def is_step(node: Node) -> bool:
    """Whether it rounds, compares or ranks floats."""
    if node.kind in ("SHAPE", "RANK", "ZEROS_LIKE") or node.op.is_opaque or not node.op.pure:
        return False
    narrows = any(value.dtype not in (DType.FLOAT32, DType.FLOAT64) for value in node.outputs)
    return node.op.jumps or (narrows and not node.op.moves_data)


def _own_risks(node: Node) -> Iterator[tuple[Value, Risk]]:
    if node.pinned or not (floats := [value for value in node.operands if value.dtype.is_float]):
        return
    if any(value.quantization and value.dtype.is_integer for value in node.outputs):
        yield from ((value, Risk.QUANTIZED) for value in floats)
    if is_step(node):
        yield from ((value, Risk.STEP) for value in floats)
    elif node.kind in ("SIN", "COS") and max(map(abs, value_range(node.x))) > _SMALL_PHASE:
        yield node.x, Risk.PHASE
    elif node.kind == "DIV" and _is_signed_sum(node.y):
        yield node.y, Risk.THROUGH_ZERO
    elif node.op.pole is not None and node.op.pure and not _is_whole_power(node):
        yield node.operands[node.op.pole], Risk.NEAR_POLE


def _is_signed_sum(value: Value) -> bool:
    """Whether it is a learned layer's result, at most moved, scaled and shifted, of either sign."""
    while (node := value.producer) and not node.pinned and not node.options.get("activation"):
        if node.op.macs:
            return has_learned_weights(node)
        computed = [each for each in node.data if not stored_constant(each)]
        if len(computed) != 1 or not (node.op.moves_data or node.kind in ("ADD", "SUB", "MUL")):
            break
        (value,) = computed
    return False


def _is_whole_power(node: Node) -> bool:
    return node.kind == "POW" and value_range(node.y)[0] >= 1


def _through(node: Node, risk: Risk, blamed: Node) -> list[tuple[Value, Risk, Node]]:
    """What a risk at a node's result means for its operands."""
    if risk is Risk.NEAR_POLE and _is_designed_filter(node):
        return [(value, Risk.CANCELLED, blamed) for value in node.operands]
    passes_weights = risk in (Risk.PHASE, Risk.QUANTIZED, Risk.THROUGH_ZERO)
    if node.kind in CALLS or (not passes_weights and has_learned_weights(node)):
        return []
    if risk is Risk.NEAR_POLE:
        if not (node.op.elementwise or node.op.moves_data):
            return []  # A mean of squares, as in a norm, is small only if all of its terms are.
        risk = Risk.CANCELLED if _may_cancel(node) else risk
    return [(value, risk, blamed) for value in node.operands]


def _may_cancel(node: Node) -> bool:
    if node.kind not in ("ADD", "SUB", "ADD_N") or node.pinned:
        return _is_designed_filter(node)
    ranges = list(map(value_range, node.operands))
    if node.kind == "SUB":
        ranges[1] = -ranges[1][1], -ranges[1][0]
    return min(low for low, _ in ranges) < 0 < max(high for _, high in ranges)


def _is_designed_filter(node: Node) -> bool:
    """Whether its terms cancel for ordinary inputs, as those of a Fourier transform do for a tone.

    Nothing but rounding noise is then left, which depends on the order of the sum.
    """
    if not node.op.macs or node.pinned:
        return False
    for value in node.operands:
        weights = constant(value) if (value.rank or 0) >= 2 and value.dtype.is_float else None
        if weights is not None and weights.size and weights.min() < 0 < weights.max():
            rows = weights.reshape(len(weights), -1)
            ignores_offset = abs(rows.sum(1)) <= _ROUNDING_NOISE * abs(rows).sum(1)
            return not is_learned(value) or bool(ignores_offset.mean() > 0.5)
    return False


def has_learned_weights(node: Node) -> bool:
    return bool(node.op.macs) and any(map(is_learned, node.operands))


def is_learned(value: Value) -> bool:
    """Whether a constant looks trained. Designed filters are round, of one sign, or repetitive."""
    if not (stored := stored_constant(value)) or (stored.rank or 0) < 2:
        return False
    if stored.dtype.is_integer or stored.sparsity:
        return bool(stored.quantization or stored.sparsity)
    if (array := stored.array) is None or array.size < _FEWEST_LEARNED_WEIGHTS:
        return False
    sample = np.nan_to_num(array.flat[:256])
    is_varied = len(set(np.abs(sample).tolist())) >= min(0.75 * sample.size, 24)
    return bool(
        is_varied and sample.min() < 0 < sample.max() and (sample % _FINEST_ROUND_WEIGHT).any()
    )


def _sources_across_graphs(model: Model) -> dict[Value, list[Value]]:
    """Where a value gets its numbers from through a call, a loop or a variable."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    state = Value("", DType.FLOAT32, None)  # Stands for all variables.
    for node in model.nodes():
        if node.kind == "READ_VARIABLE" and node.outputs:
            sources[node.output].append(state)
        elif node.kind == "ASSIGN_VARIABLE":
            sources[state] += node.operands
        elif node.kind in CALLS and not node.pinned:
            for source, target in handovers(node):
                sources[target].append(source)
    return sources
