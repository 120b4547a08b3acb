"""Replaces a decomposed instance normalization by INSTANCE_NORM, and folds what follows it."""

import numpy as np

from circle_rewrite.ir import Activation, Node, Value
from circle_rewrite.ops import constant
from circle_rewrite.ops.circle import instance_axes
from circle_rewrite.passes.circle.norm_statistics import (
    average,
    averaged_axes,
    deviation,
    inverse_deviation,
    norm_epsilon,
)
from circle_rewrite.passes.circle.operand_shapes import require_along
from circle_rewrite.passes.shared.patterns import negated, squared
from circle_rewrite.rewrite import ANY, Builder, Const, Pass, Var, known_shape, require
from circle_rewrite.rewrite import operators as op

# Off by default, because the CPU backend of Samsung's runtime has no kernel for the operator.
fuse_instnorm = Pass(
    "fuse_instnorm",
    "A decomposed instance normalization becomes INSTANCE_NORM.",
    only_format="circle",
    includes=("fuse_instnorm_with_outer_epsilon",),
)
fuse_instnorm_with_outer_epsilon = Pass(
    "fuse_instnorm_with_outer_epsilon",
    "Also one that adds epsilon after the square root, which INSTANCE_NORM only approximates.",
    tolerance=1e-2,
    only_format="circle",
)

x, activation = Var("x"), Var("activation")
gamma, beta, operand = Var("gamma"), Var("beta"), Var("operand")

_mean = average(x, "mean").named("center")
_centered = x - _mean
_any_mean = _mean | average(x, "second mean").named("second center")
_variance = average(
    op.SquaredDifference(x, _any_mean) | squared((x - _any_mean).named("deviations")), "variance"
)
_inverse = inverse_deviation(_variance)
_scale = (_inverse | _inverse * gamma).named("scale")
_minus_scaled_mean = negated(_mean) * _scale | negated(_mean * _scale)
_offset = beta - _mean * _scale | _minus_scaled_mean + beta | _minus_scaled_mean


def _normalized(b: Builder, x: Value, epsilon: float, activation: int = 0) -> Value:
    shape, labels = known_shape(x), b.match.bindings
    require(len(shape) in (3, 4), f"the input has rank {len(shape)}, not 3 or 4")
    wanted = [axis for axis in instance_axes(len(shape)) if shape[axis] != 1]
    statistics = {"mean": "center", "second mean": "second center", "variance": "spread"}
    for reduction, statistic in statistics.items():
        if reduction in labels:
            axes = averaged_axes(b, reduction, x, labels[statistic])
            require(axes == wanted, f"the statistics go over the axes {axes}")
    return b.InstanceNorm(x, [1], [0], epsilon=epsilon, activation=activation)


@fuse_instnorm.rule(
    op.Mul(_centered, _scale, activation=activation)
    | op.Div(_centered, deviation(_variance), activation=activation)
)
def centered_instance_norm(b: Builder, x: Value, gamma: Value | None, activation: int) -> Value:
    """(x - mean) * (g / sqrt(variance + ε)) → instance_norm(x) * g, with or without g"""
    y = _normalized(b, x, norm_epsilon(b), 0 if gamma else activation)
    return b.Mul(y, gamma, activation=activation) if gamma else y


@fuse_instnorm.rule(op.Add(x * _scale, _offset, activation=activation))
def scaled_instance_norm(
    b: Builder, x: Value, gamma: Value | None, beta: Value | None, activation: int
) -> Value:
    """x * s + (β - mean * s) → instance_norm(x) * g + β, where s = g / sqrt(variance + ε)"""
    y = _normalized(b, x, norm_epsilon(b))
    return b.Add(b.Mul(y, gamma) if gamma else y, beta or 0, activation=activation)


@fuse_instnorm_with_outer_epsilon.rule(
    op.Div(
        _centered, (op.Sqrt(_variance) + Const("epsilon")).named("spread"), activation=activation
    )
)
def outer_epsilon_instance_norm(b: Builder, x: Value, activation: int) -> Value:
    """(x - mean) / (sqrt(variance) + ε) → instance_norm(x) with ε²"""
    epsilon = norm_epsilon(b)
    require(1e-18 <= epsilon <= 1e-2, f"an epsilon of {epsilon:g} is outside the square root")
    return _normalized(b, x, epsilon**2, activation)


_norm = op.InstanceNorm(x, gamma, beta, epsilon=ANY).node("norm")


def _per_channel(b: Builder, x: Value, operand: Value) -> Value:
    shape = known_shape(x)
    require_along(operand, shape, 3 if len(shape) == 4 else 1, "is not one number a channel")
    if (numbers := constant(operand)) is not None:
        return b.constant(numbers.ravel())
    return operand if operand.rank == 1 else b.Reshape(operand, [-1])


def _combined(b: Builder, how: np.ufunc, parameter: Value, operand: Value) -> Value:
    """A parameter times or plus an operand, if that takes no operator."""
    old, new = constant(parameter), constant(operand)
    require(parameter.rank == 1, f"{parameter.name!r} is not a vector")
    if old is not None and old.size == 1 and old.item() == how.identity:
        return operand
    require(old is not None and new is not None, "the parameters are only known at run time")
    return b.constant(how(old, new))


@fuse_instnorm.rule(op.Mul(_norm, operand, activation=activation))
def scale_into_instance_norm(b: Builder, norm: Node, operand: Value, activation: int) -> Value:
    """instance_norm(x, g, β) * s → instance_norm(x, g * s, β * s)"""
    factor, shift = _per_channel(b, norm.x, operand), constant(norm.beta)
    is_zero = shift is not None and not shift.any()
    beta = norm.beta if is_zero else _combined(b, np.multiply, norm.beta, factor)
    gamma = _combined(b, np.multiply, norm.gamma, factor)
    return b.like(norm, gamma=gamma, beta=beta, activation=activation)


@fuse_instnorm.rule(op.Add(_norm, operand, activation=activation))
def shift_into_instance_norm(b: Builder, norm: Node, operand: Value, activation: int) -> Value:
    """instance_norm(x, g, β) + c → instance_norm(x, g, β + c)"""
    beta = _combined(b, np.add, norm.beta, _per_channel(b, norm.x, operand))
    return b.like(norm, beta=beta, activation=activation)


@fuse_instnorm.rule((op.Relu | op.Relu6)(_norm))
def activation_into_instance_norm(b: Builder, norm: Node) -> Value:
    """relu(instance_norm(x)) → instance_norm(x) with a fused activation"""
    return b.like(norm, activation=Activation[b.root.kind])
