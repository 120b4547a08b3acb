"""Arithmetic in the forms that the GPU delegate's shaders have."""

import numpy as np

from circle_rewrite.ir import Array, DType, Value
from circle_rewrite.passes.lowering import lowering
from circle_rewrite.passes.lowering.arithmetic import (
    add_in_pairs,
    clamp_by_extremes,
    leak_by_extremes,
)
from circle_rewrite.passes.lowering.merge_axes import accepted
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    SAME_SCALE,
    Builder,
    Const,
    Pass,
    Var,
    broadcasts_to,
    require,
    static_shape,
)
from circle_rewrite.rewrite.operators import (
    AddN,
    BroadcastTo,
    Maximum,
    PRelu,
    Relu0To1,
    Softmax,
    Sub,
)

lower_for_shaders = Pass(
    "lower_for_shaders",
    "PRELU gets a slope of shape [C], and arithmetic that the GPU delegate lacks is decomposed.",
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


# Any other slope, and what else the delegate lacks, are decomposed as for any other target.
lowering(PRelu(x, Var("alpha")), into=lower_for_shaders)(leak_by_extremes)
lowering(Relu0To1(x).node("relu"), into=lower_for_shaders)(clamp_by_extremes)
lowering(AddN(...).node("node"), into=lower_for_shaders)(add_in_pairs)


@lowering(Softmax(x, beta=Var("beta")), into=lower_for_shaders)
def softmax_without_beta(b: Builder, x: Value, beta: float) -> list[Value]:
    """softmax(x, beta) → softmax(beta * x)"""
    require(beta > 0 and beta != 1 and x.dtype is DType.FLOAT32, "its beta is not the obstacle")
    return accepted(b, b.Softmax(b.Mul(x, beta)))


@lowering(BroadcastTo(Const("c"), ...), into=lower_for_shaders, quantized=SAME_SCALE)
def store_broadcast_constant(b: Builder, c: Array) -> Array:
    """broadcast_to(constant) → the constant written out, up to a megabyte"""
    numbers = np.broadcast_to(c, static_shape(b.result))
    require(numbers.nbytes <= 1 << 20, "the result is too large to store")
    return numbers


@lowering(
    (Maximum | Sub)(x, x, options=ANY, activation=ANY), into=lower_for_shaders, quantized=ANY_SCALE
)
def tell_operands_apart(b: Builder, x: Value) -> list[Value]:
    """f(x, x) → f(x, a copy of x)"""
    return accepted(b, b.like(b.root, x, b.identity(x)))
