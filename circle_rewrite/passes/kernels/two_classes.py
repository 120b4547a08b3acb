"""SOFTMAX kernels work row by row, which is slow for a map of two-class scores."""

import numpy as np

from circle_rewrite.ir import DType, Node, Value, hint, product
from circle_rewrite.ops import constant
from circle_rewrite.rewrite import (
    ANY,
    Builder,
    Pass,
    Phase,
    Var,
    Weights,
    known_shape,
    refuse,
    require,
)
from circle_rewrite.rewrite.operators import Conv2D, FullyConnected, Softmax

replace_two_class_softmax = Pass(
    "replace_two_class_softmax",
    "SOFTMAX over many pairs of scores from a linear layer becomes LOGISTIC.",
    Phase.FUSE,
)

_LEAST_ROWS = 256
"""Below this it saves a few microseconds at most, and SOFTMAX is what readers expect."""

_layer = (Conv2D | FullyConnected)(
    Var("x"), Weights("weights"), Weights("bias", optional=True), options=ANY
).node("layer")


@replace_two_class_softmax.rule(Softmax(_layer, beta=Var("beta")))
def softmax_of_two(
    b: Builder, layer: Node, x: Value, weights: Value, bias: Value | None, beta: float
) -> Value:
    """softmax([a, b]) → logistic([a - b, b - a]), with the differences taken in the weights"""
    *rows, classes = known_shape(layer.output)
    require(classes == 2, "there are not two classes")
    require(hint(product(rows)) >= _LEAST_ROWS, "there are few rows")
    require(x.dtype is weights.dtype is DType.FLOAT32, f"it is {x.dtype}")
    require(
        layer.kind != "CONV_2D" or known_shape(x)[-1] == known_shape(weights)[-1],
        "the convolution has groups",
    )
    return b.Logistic(
        b.like(layer, x, _differences(b, weights, beta), bias and _differences(b, bias, beta))
    )


def _differences(b: Builder, value: Value, beta: float) -> Value:
    numbers = constant(value)
    if numbers is None or numbers.size % 2 or not np.isfinite(numbers).all():
        refuse(f"{value.name!r} is not a pair of finite constants")
    pair = numbers.reshape(2, -1).astype(np.float64)
    return b.constant((beta * (pair - pair[::-1])).reshape(numbers.shape))
