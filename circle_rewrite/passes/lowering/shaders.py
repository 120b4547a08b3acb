"""Arithmetic in the forms that the GPU delegate's shaders have."""

from functools import reduce

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Value
from circle_rewrite.passes.lowering import require_objection
from circle_rewrite.passes.lowering.views import accepted
from circle_rewrite.rewrite import (
    ANY_SCALE,
    Builder,
    Const,
    Pass,
    Phase,
    Var,
    broadcasts_to,
    require,
    static_shape,
)
from circle_rewrite.rewrite.operators import AddN, PRelu, Relu0To1, Softmax

lower_for_shaders = Pass(
    "lower_for_shaders",
    "PRELU gets a slope of shape [C], and arithmetic that the GPU delegate lacks is spelled out.",
    Phase.LOWER,
    default=False,
    grows_file=True,
)

x = Var("x")


@lower_for_shaders.rule(PRelu(x, Const("slope")), quantized=ANY_SCALE)
def slope_per_channel(b: Builder, x: Value, slope: Array) -> Value:
    """prelu(x, a) → prelu(x, a as a vector of one slope for each channel)"""
    channels, old = static_shape(x)[-1:], b.value("slope")
    require(channels and slope.shape != channels, "the slope has that shape already")
    require(slope.size and broadcasts_to(slope, x), "the slope would enlarge the input")
    require(not old.quantization or old.quantization.per_tensor, "the slope has several scales")
    rows = slope.reshape(-1, *slope.shape[-1:] or [1])
    require((rows == rows[0]).all(), "the slope does not only depend on the channel")
    return b.like(
        b.root, x, b.constant(np.broadcast_to(rows[0], channels), old.dtype, old.quantization)
    )


@lower_for_shaders.rule(PRelu(x, Var("slope")))
def prelu_spelled_out(b: Builder, x: Value, slope: Value) -> list[Value]:
    """prelu(x, a) → relu(x) + a * min(x, 0), for any other slope"""
    require_objection(b)
    return accepted(b, b.Add(b.Relu(x), b.Mul(b.Minimum(x, 0), slope)))


@lower_for_shaders.rule(AddN.any("node"))
def add_n_as_additions(b: Builder, node: Node) -> list[Value]:
    """add_n(x, y, z) → x + y + z"""
    require_objection(b)
    return accepted(b, reduce(b.Add, node.operands))


@lower_for_shaders.rule(Softmax(x, beta=Var("beta")))
def softmax_without_beta(b: Builder, x: Value, beta: float) -> list[Value]:
    """softmax(x, beta) → softmax(beta * x)"""
    require_objection(b)
    require(beta > 0 and beta != 1 and x.dtype is DType.FLOAT32, "its beta is not the obstacle")
    return accepted(b, b.Softmax(b.Mul(x, beta)))


@lower_for_shaders.rule(Relu0To1(x))
def clamp_as_relu_and_minimum(b: Builder, x: Value) -> list[Value]:
    """relu_0_to_1(x) → min(relu(x), 1)"""
    require_objection(b)
    return accepted(b, b.Minimum(b.Relu(x), 1))
