"""How many bytes TFLite Micro sets aside for a tensor. It goes by the shapes in the file."""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

from circle_rewrite.ir import DType, Graph, Shape, Value, hint
from circle_rewrite.ops import declare, written_shape

ALIGNMENT = 16


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def tensor_bytes(value: Value, graph: Graph) -> int:
    """0 for constants, variables and handles, which are not among the planned tensors."""
    if value.is_constant or value.is_variable or value.dtype is DType.RESOURCE:
        return 0
    return -(-value.dtype.bits // 8) * math.prod(max(size, 0) for size in _stored(value, graph))


def sizes(value: Value) -> tuple[int, ...]:
    """Dynamic dimensions have their stored sizes, and an unknown rank counts as a scalar."""
    return _sizes_of(value.shape or ())


@lru_cache(maxsize=1024)
def _sizes_of(shape: Shape) -> tuple[int, ...]:
    return tuple(max(hint(size), 0) for size in shape)


def elements(value: Value | None) -> int:
    return math.prod(sizes(value)) if value else 0


def stored_bytes(value: Value) -> int:
    return value.dtype.bytes_for(elements(value))


def live_bytes(graph: Graph) -> list[int]:
    """For each node in execution order, the bytes of the tensors that exist while it runs.

    Constants and variables do not count, and dynamic dimensions have their stored sizes.
    """
    first = {value: step for step, node in enumerate(graph) for value in node.outputs}
    last = first | {value: step for step, node in enumerate(graph) for value in node.operands}
    last |= dict.fromkeys(graph.outputs, len(graph) - 1)
    spans = ((tensor_bytes(value, graph), first.get(value, 0), end) for value, end in last.items())
    return load_curve(spans, len(graph))


def load_curve(spans: Iterable[tuple[int, int, int]], steps: int) -> list[int]:
    """The bytes in use at each step, given each size with its first and its last step."""
    changes = [0] * (steps + 1)
    for size, first, last in spans:
        changes[first] += size
        changes[last + 1] -= size
    return list(accumulate(changes[:-1]))


def has_certain_size(value: Value, graph: Graph) -> bool:
    """Some kernels correct a stored shape while they prepare, after a plan was made."""
    if value.shape is None or (value.producer and value.producer.op.is_opaque and not value.shape):
        return False
    return value.dtype.bits >= 8 and _stored(value, graph) == declare(value).sizes


def _stored(value: Value, graph: Graph) -> tuple[int, ...]:
    return written_shape(value, graph).sizes or ()
