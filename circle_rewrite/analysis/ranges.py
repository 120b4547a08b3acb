"""The range of real numbers that a value can hold."""

import math

import numpy as np

from circle_rewrite.analysis.cache import by_revision
from circle_rewrite.ir import Bounds, DType, Graph, Node, Value, is_static
from circle_rewrite.ops import real_constant, stored_constant
from circle_rewrite.ops.bounds import UNBOUNDED
from circle_rewrite.ops.functions import ACTIVATION_BOUNDS, CLAMPS

_LARGEST_CONSTANT = 4096


def ignores_activation(node: Node) -> bool:
    """Whether some kernel for this node does not apply an activation, or has not been seen to."""
    if not node.op.is_layer or node.pinned:
        return False
    # TFLite Micro's quantized TRANSPOSE_CONV did not until 2026.
    if node.kind == "TRANSPOSE_CONV" and node.output.quantization:
        return True
    quantization = node.filter.quantization
    return bool(node.options.get("weights_format") or (quantization and quantization.scheme))


def known_bounds(value: Value) -> Bounds:
    """The bounds that the operator which computes a value clamps it to."""
    if not (node := value.producer) or node.pinned:
        return UNBOUNDED
    if node.op.activates and not ignores_activation(node):
        return ACTIVATION_BOUNDS.get(node.activation, UNBOUNDED)
    return CLAMPS.get(node.kind, UNBOUNDED)


def common_bounds(first: Bounds, second: Bounds) -> Bounds:
    return max(first[0], second[0]), min(first[1], second[1])


def value_range(value: Value, depth: int = 6) -> Bounds:
    """From `depth` operators upstream, which keeps a rule that asks O(1).

    The sign is exact, and the rest holds up to the kernels' rounding. Integers wrap around, so
    only float32 arithmetic is followed.
    """
    node = value.producer
    found = _found(node.graph) if node and node.graph else {}
    if (value, depth) not in found:
        found[value, depth] = _range(value, depth)
    return found[value, depth]


def is_never_negative(value: Value) -> bool:
    return (value.dtype is DType.FLOAT32 or value.is_constant) and value_range(value)[0] >= 0


@by_revision
def _found(graph: Graph) -> dict[tuple[Value, int], Bounds]:
    return {}


def _range(value: Value, depth: int) -> Bounds:
    is_small = is_static(value.shape) and 0 < math.prod(value.shape) <= _LARGEST_CONSTANT
    if is_small and stored_constant(value) and (numbers := real_constant(value)) is not None:
        is_real = numbers.dtype.kind == "f" and not np.isnan(numbers).any()
        return (float(numbers.min()), float(numbers.max())) if is_real else UNBOUNDED
    node, (least, most) = value.producer, known_bounds(value)
    if not (depth and value.dtype is DType.FLOAT32 and node and node.op.bounds) or node.pinned:
        return least, most
    activation = node.options.get("activation")
    if activation and (least, most) == UNBOUNDED:
        return UNBOUNDED  # Kernels differ on it.
    with np.errstate(all="ignore"):
        low, high = node.op.bounds(node, *(value_range(each, depth - 1) for each in node.data))
    return min(max(low, least), most), min(max(high, least), most)
