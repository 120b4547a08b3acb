"""Replaces a decomposed RMS normalization, or the second half of a layer norm, by RMS_NORM."""

from circle_rewrite.ir import Array, Node, Value
from circle_rewrite.passes.circle.norm_statistics import (
    average,
    averaged_axes,
    deviation,
    inverse_deviation,
    norm_epsilon,
)
from circle_rewrite.passes.circle.operand_shapes import on_rows, require_along
from circle_rewrite.passes.shared.patterns import maybe_reshaped, squared
from circle_rewrite.passes.shared.values import reshaped
from circle_rewrite.rewrite import ANY, Builder, Const, Pass, Var, known_shape, require
from circle_rewrite.rewrite.operators import RmsNorm, SquaredDifference

fuse_rmsnorm = Pass(
    "fuse_rmsnorm",
    "A decomposed RMS normalization over the last axis becomes RMS_NORM.",
    only_format="circle",
)
fuse_mul_with_rmsnorm = Pass(
    "fuse_mul_with_rmsnorm",
    "A constant factor after RMS_NORM goes into its gamma.",
    only_format="circle",
)

x, u, v = Var("x"), Var("u"), Var("v")

_mean_square = average(squared(x), "variance")
_difference = (u - v).kept().named("x")
_variance = average(SquaredDifference(u, v), "variance")


@fuse_rmsnorm.rule(x * inverse_deviation(_mean_square) | x / deviation(_mean_square))
@fuse_rmsnorm.rule(_difference * inverse_deviation(_variance) | _difference / deviation(_variance))
def decomposed_rms_norm(b: Builder, x: Value, spread: Value) -> Value:
    """x / sqrt(mean(x²) + ε) → rms_norm(x)"""
    shape, epsilon = known_shape(x), norm_epsilon(b)
    axes = averaged_axes(b, "variance", x, spread)
    require(axes == [len(shape) - 1], f"the mean goes over the axes {axes}, not the last")
    return on_rows(b, x, (3, 4), lambda rows: b.RmsNorm(rows, [1], epsilon=epsilon))


@fuse_mul_with_rmsnorm.rule(
    maybe_reshaped(RmsNorm(x, Const("gamma"), epsilon=ANY).node("norm")).named("y")
    * Const("factor")
)
def scale_into_rms_norm(b: Builder, norm: Node, y: Value, gamma: Array, factor: Array) -> Value:
    """rms_norm(x, g) * c → rms_norm(x, g * c)"""
    shape, rows = known_shape(y), known_shape(norm.x)
    require(shape and shape[-1:] == rows[-1:], "the last axis is reshaped in between")
    require(gamma.ndim == 1, "gamma is not a vector")
    require_along(b.value("factor"), shape, -1, "varies along more than the last axis")
    return reshaped(b, b.like(norm, gamma=gamma * factor.ravel()), shape)
