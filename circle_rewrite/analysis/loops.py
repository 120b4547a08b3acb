"""What constants decide about a loop or a branch."""

from collections.abc import Sequence

from circle_rewrite.analysis.memory.sizes import elements
from circle_rewrite.ir import Array, Graph, Node, Value
from circle_rewrite.ops import constant, evaluate

_COUNTER_ELEMENTS = 64
MOST_ROUNDS = 4096
"""Each is evaluated to count it."""

Known = list[Array | None]


def trip_count(loop: Node, most: int = MOST_ROUNDS) -> int | None:
    """The rounds of a WHILE, or `most` + 1 if there are more. None if constants do not tell."""
    if loop.pinned or any(node.has_effects for node in loop.cond_subgraph):
        return None
    known = list(map(_counter, loop.values))
    for rounds in range(most + 1):
        if not (goes_on := truth(_evaluated(loop.cond_subgraph, known)[0])):
            return None if goes_on is None else rounds
        known = _evaluated(loop.body_subgraph, known)
    return most + 1


def truth(condition: Array | None) -> bool | None:
    return None if condition is None or condition.size != 1 else bool(condition.item())


def _counter(value: Value) -> Array | None:
    is_small = elements(value) <= _COUNTER_ELEMENTS and not value.quantization
    return _numbers(value) if is_small else None


def _numbers(value: Value) -> Array | None:
    if value.elements is not None and all(isinstance(n, int) for n in value.elements.flat):
        return value.elements.astype(value.dtype.numpy)
    return constant(value)


def _evaluated(graph: Graph, arguments: Sequence[Array | None]) -> Known:
    """Those of its results that follow from the known arguments. Floats are left to the kernels."""
    known = dict(zip(graph.inputs, arguments, strict=True))

    def numbers(value: Value) -> Array | None:
        return known[value] if known.get(value) is not None else _counter(value)

    for node in graph:
        operands = [numbers(value) if value else None for value in node.inputs]
        is_known = sum(each is not None for each in operands) == len(node.operands)
        if is_known and node.op.pure and not any(v.dtype.is_float for v in node.outputs):
            known.update(zip(node.outputs, evaluate(node, operands) or (), strict=False))
    return list(map(numbers, graph.outputs))
