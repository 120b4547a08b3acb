"""What several clean-up rules share."""

import math

from circle_rewrite.ir import DType, Node, Shape, Value, is_static
from circle_rewrite.rewrite import Builder, known_shape
from circle_rewrite.rewrite.operators import (
    ExpandDims,
    Mean,
    ReduceAll,
    ReduceAny,
    ReduceMax,
    ReduceMin,
    ReduceProd,
    Reshape,
    Squeeze,
    Sum,
)

AnyReshape = Reshape | Squeeze | ExpandDims
AnyReduction = Mean | Sum | ReduceMax | ReduceMin | ReduceProd | ReduceAny | ReduceAll

DELEGATED_TYPES = (DType.FLOAT32, DType.INT8, DType.UINT8)
"""What XNNPACK computes. An operator that it lacks cuts its part of the graph in two."""
_TINY_ELEMENTS = 256


def is_tiny(value: Value) -> bool:
    """Whether calling a kernel costs about as much as going through these elements."""
    return is_static(value.shape) and math.prod(value.shape) <= _TINY_ELEMENTS


def sole_user(value: Value) -> Node | None:
    """The one node that needs this value, if it may be rewritten."""
    if len(value.uses) != 1 or value.is_output:
        return None
    ((user, _),) = value.uses
    return None if user.has_effects else user


def reshaped(b: Builder, x: Value, shape: Shape | None = None) -> Value:
    """`x` in a shape that holds as many elements, by default that of the value being replaced."""
    shape = known_shape(b.result) if shape is None else shape
    if x.shape == shape:
        return x
    result = b.reshape(x, shape)
    result.shape = shape  # The counts are equal, so the -1 stands for this size.
    return result
