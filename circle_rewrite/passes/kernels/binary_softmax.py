"""Replaces a two-class SOFTMAX by LOGISTIC. SOFTMAX kernels are slow on many short rows."""

import numpy as np

from circle_rewrite.ir import Node, Value, hint, product
from circle_rewrite.passes.linear.weights import finite, require_plain_float, require_ungrouped
from circle_rewrite.passes.shared.values import numbers_of, require_float
from circle_rewrite.rewrite import ANY, Builder, Pass, Var, Weights, known_shape, require
from circle_rewrite.rewrite.operators import Conv2D, FullyConnected, Softmax

replace_two_class_softmax = Pass(
    "replace_two_class_softmax",
    "SOFTMAX over many pairs of scores from a linear layer becomes LOGISTIC.",
)

_MIN_ROWS = 256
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
    require(hint(product(rows)) >= _MIN_ROWS, "it has too few rows to gain time")
    require_float(weights)
    require_plain_float(layer)
    if layer.kind == "CONV_2D":
        require_ungrouped(layer)
    operands = _differences(b, weights, beta), bias and _differences(b, bias, beta)
    return b.Logistic(b.like(layer, x, *operands))


def _differences(b: Builder, value: Value, beta: float) -> Value:
    numbers = finite(numbers_of(value))
    require(numbers.size % 2 == 0, f"{value.name!r} is not a pair")
    pair = numbers.reshape(2, -1).astype(np.float64)
    return b.constant(finite(beta * (pair - pair[::-1])).reshape(numbers.shape))
