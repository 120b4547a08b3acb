"""What several clean-up rules share."""

from circle_rewrite.ir import Shape, Value
from circle_rewrite.rewrite import Builder, known_shape
from circle_rewrite.rewrite.operators import ExpandDims, Reshape, Squeeze

AnyReshape = Reshape | Squeeze | ExpandDims


def reshaped(b: Builder, x: Value, shape: Shape | None = None) -> Value:
    """`x` in a shape that holds as many elements, by default that of the value being replaced."""
    shape = known_shape(b.result) if shape is None else shape
    if x.shape == shape:
        return x
    result = b.reshape(x, shape)
    result.shape = shape  # The counts are equal, so the -1 stands for this size.
    return result
