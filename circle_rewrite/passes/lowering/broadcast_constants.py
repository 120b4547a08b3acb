"""Constants for accelerators that cannot broadcast along the channels."""

import math

import numpy as np

from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.passes.shared.patterns import Arithmetic
from circle_rewrite.rewrite import ANY, Builder, Const, Pass, Var, require, static_shape
from circle_rewrite.rewrite.operators import Div, Sub
from circle_rewrite.support.limits import MAX_FOLDED_BYTES

expand_broadcast_const = Pass(
    "expand_broadcast_const",
    "A constant operand that only broadcasts along the last axis is stored in full.",
    grows_file=True,
)

x, c = Var("x"), Const("c")


@expand_broadcast_const.rule(Arithmetic(x, c, activation=ANY).node("node"))
@expand_broadcast_const.rule((Sub | Div)(c, x, activation=ANY).node("node"))
def repeat_along_channels(b: Builder, node: Node, x: Value, c: Array) -> Value:
    """x[..., n] ∘ c[..., 1] → x[..., n] ∘ repeat(c, n), for + - * /"""
    shape = static_shape(x)
    require(c.shape == (*shape[:-1], 1) != shape and shape, "it does not only lack the last axis")
    require(math.prod(shape) * c.itemsize <= MAX_FOLDED_BYTES, "the constant would be too large")
    full = b.constant(np.broadcast_to(c, shape), x.dtype)
    return b.like(node, *(x if value is x else full for value in node.inputs))
