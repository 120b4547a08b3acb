"""How many bytes TFLite Micro sets aside for a tensor. It goes by the shapes in the file."""

import math

from circle_rewrite.ir import DType, Graph, Value
from circle_rewrite.ops import declare, written_shape

ALIGNMENT = 16


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def tensor_bytes(value: Value, graph: Graph) -> int:
    """0 for constants, variables and handles, which are not among the planned tensors."""
    if value.is_constant or value.is_variable or value.dtype is DType.RESOURCE:
        return 0
    return -(-value.dtype.bits // 8) * math.prod(max(size, 0) for size in _stored(value, graph))


def has_certain_size(value: Value, graph: Graph) -> bool:
    """Some kernels correct a stored shape while they prepare, after a plan was made."""
    if value.shape is None or (value.producer and value.producer.op.is_opaque and not value.shape):
        return False
    return value.dtype.bits >= 8 and _stored(value, graph) == declare(value).sizes


def _stored(value: Value, graph: Graph) -> tuple[int, ...]:
    return written_shape(value, graph).sizes or ()
