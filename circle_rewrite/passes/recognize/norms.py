"""Rewrites layer, instance, group and RMS normalization with the fewest operators.

    d = x - mean(x)                          (RMS norm starts from d)
    y = d * rsqrt(mean(d²) + epsilon)

A scale and a shift follow as operators of their own, which a layer can then absorb.
"""

from circle_rewrite.ir import Activation, Node, Value
from circle_rewrite.passes.recognize.row_reductions import long_axes, reduced, require_lined_up
from circle_rewrite.passes.shared.patterns import AnyLayer, maybe_reshaped, negated, squared
from circle_rewrite.passes.shared.values import require_float, scalar_of
from circle_rewrite.rewrite import Builder, Pass, Pattern, Var, Weights, require
from circle_rewrite.rewrite import operators as op
from circle_rewrite.rewrite.conditions import producer_of

shorten_norms = Pass("shorten_norms", "Layer, instance and RMS norms take their shortest form.")

_RMS_OPERATORS, _CENTERED_OPERATORS = 5, 7
"""In the shortest form."""
_CENTERED_PASSES = 3
"""How many of its operators write a tensor as large as x."""

x, epsilon, gamma, beta = Var("x"), Weights("epsilon"), Var("gamma"), Var("beta")
activation = Var("activation")


def _plus_epsilon(variance: Pattern) -> Pattern:
    return maybe_reshaped(maybe_reshaped(variance) + epsilon)


def _divided(d: Pattern, variance: Pattern) -> Pattern:
    inverse, root = (maybe_reshaped(f(variance)).named("scale") for f in (op.Rsqrt, op.Sqrt))
    return op.Mul(d, inverse, activation=activation) | op.Div(d, root, activation=activation)


def _centered_norm() -> Pattern:
    mean = reduced(op.Mean, x, "mean")
    first, second = (maybe_reshaped(mean).named(label) for label in ("first_mean", "second_mean"))
    plain = reduced(op.Mean, op.SquaredDifference(x, first) | squared(x - first), "variance")
    # Keras takes off the square of mean(x - mean(x)), which is only a rounding error.
    drift = squared(reduced(op.Mean, x - first, "drift"))
    corrected = plain - drift
    floored = op.Sub(plain, drift, activation=Activation.RELU) | op.Relu(corrected)
    variance = _plus_epsilon(plain | corrected | floored)
    inverse = op.Rsqrt(variance)
    scale = maybe_reshaped(inverse).named("scale")

    # PyTorch distributes the scale, on statistics that have lost their axes.
    moved = maybe_reshaped(inverse) * maybe_reshaped(mean)
    added, subtracted = (maybe_reshaped(p).named("second_mean") for p in (negated(moved), moved))
    distributed: Pattern = op.Add(x * scale, added, activation=activation)
    distributed |= op.Sub(x * scale, subtracted, activation=activation)

    # TensorFlow does too, with gamma and beta mixed in.
    scaled = scale * gamma
    gain = (scaled | scale).named("gain")
    opposite = negated(second * gain) | negated(second) * gain
    mixed = (
        op.Add(x * gain, opposite | opposite + beta | beta - second * gain, activation=activation)
        | op.Sub(x * gain, second * gain, activation=activation)
        | op.Mul(x - second, scaled.named("gain"), activation=activation)
    )
    return _divided(x - second, variance) | distributed | mixed


@shorten_norms.rule(_centered_norm())
def centered_norm(
    b: Builder,
    x: Value,
    mean: Node,
    variance: Node,
    drift: Node | None,
    epsilon: Value,
    gamma: Value | None,
    beta: Value | None,
    gain: Value | None,
    activation: Activation,
) -> Value:
    """x * s + (beta - mean(x) * s), with s = gamma * rsqrt(var(x) + ε), and its relatives →
    d * rsqrt(mean(d²) + ε) * gamma + beta, with d = x - mean(x)"""
    require_float(x)
    for other in filter(None, (variance, drift)):
        require(other.x.shape == x.shape, f"{other} is not over the shape of the input")
        require(long_axes(other) == long_axes(mean), "its means are over different axes")
    require_lined_up(mean, *map(b.value, ("first_mean", "second_mean", "scale")))

    old = b.match.nodes
    # Its kernel takes as long as the SUB and the MUL that stand in for it.
    repeats_work = any(node.kind == "SQUARED_DIFFERENCE" for node in old)
    scales_statistics = bool(gamma and gain and gain.shape != b.result.shape)
    frees_gamma = gamma and not scales_statistics
    shortest = _CENTERED_OPERATORS + bool(gamma) + bool(beta)
    require(len(old) > shortest or repeats_work or frees_gamma, "it is in its shortest form")

    before = sum(node.output.shape in (x.shape, b.result.shape) for node in old)
    after = _CENTERED_PASSES + bool(frees_gamma) + bool(beta)
    require(after <= before + repeats_work, "the shorter form would go over the data once more")
    require(
        after <= before or not _is_dynamic_range_layer(x.producer),
        "it would save no time, and a dynamic-range model magnifies changes in the last bit",
    )

    d = b.Sub(x, _mean(b, x, mean))
    inverse = _inverse_deviation(b, b.Mul(d, d), mean, epsilon)
    if scales_statistics:
        inverse, gamma = b.Mul(inverse, gamma), None
    y = b.Mul(d, inverse)
    y = b.Mul(y, gamma) if gamma else y
    y = b.Add(y, beta) if beta else y
    return b.like(producer_of(y), activation=activation)


@shorten_norms.rule(
    _divided(x, _plus_epsilon(reduced(op.Mean, squared(x).named("squares"), "variance")))
)
def rms_norm(
    b: Builder, x: Value, squares: Value, variance: Node, epsilon: Value, activation: Activation
) -> Value:
    """x * rsqrt(mean(x²) + ε) with reshapes in between → the same without them"""
    require_float(x)
    require(len(b.match.nodes) > _RMS_OPERATORS, "it is in its shortest form")
    require(squares.shape == x.shape, "the exponent enlarges the input")
    require_lined_up(variance, b.value("scale"))
    return b.Mul(x, _inverse_deviation(b, squares, variance, epsilon), activation=activation)


def _is_dynamic_range_layer(node: Node | None) -> bool:
    return bool(node and AnyLayer.matches(node) and node.filter.dtype.is_integer)


def _mean(b: Builder, x: Value, like: Node) -> Value:
    return b.Mean(x, long_axes(like) or like.axes, keep_dims=True)


def _inverse_deviation(b: Builder, squares: Value, like: Node, epsilon: Value) -> Value:
    return b.Rsqrt(b.Add(_mean(b, squares, like), scalar_of(epsilon)))
