"""Replaces MINIMUM and MAXIMUM with constants by RELU, RELU6, RELU_N1_TO_1 or RELU_0_TO_1."""

import math

from circle_rewrite.analysis.ranges import common_bounds, known_bounds
from circle_rewrite.ir import Activation, Bounds, Node, Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.ops.bounds import UNBOUNDED
from circle_rewrite.ops.functions import CLAMPS
from circle_rewrite.passes.shared.channels import stored_bounds
from circle_rewrite.passes.shared.patterns import AnyClamp
from circle_rewrite.passes.shared.values import one_scale, require_float, scalar_of
from circle_rewrite.rewrite import (
    SAME_SCALE,
    WEIGHTS,
    Builder,
    Pass,
    Pattern,
    Var,
    Weights,
    refuse,
    require,
)
from circle_rewrite.rewrite import operators as op

transform_min_max_to_relu6 = Pass(
    "transform_min_max_to_relu6",
    "MINIMUM and MAXIMUM become RELU6, or another clamp that has their bounds.",
)
transform_min_relu_to_relu6 = Pass(
    "transform_min_relu_to_relu6",
    "MINIMUM and RELU become RELU6, or another clamp that has their bounds.",
)
transform_max_to_relu = Pass(
    "transform_max_to_relu", "A single MAXIMUM or MINIMUM becomes a clamp."
)

_Linear = op.Conv2D | op.DepthwiseConv2D | op.FullyConnected

x = Var("x")


def _bound(operand: Pattern, label: str) -> Pattern:
    return (op.Minimum | op.Maximum)(operand, Weights(label + "_limit")).node(label)


def _clamp(operand: Pattern, label: str) -> Pattern:
    return AnyClamp(operand).node(label)


@transform_min_max_to_relu6.rule(_bound(_bound(x, "inner"), "outer"), quantized=SAME_SCALE)
@transform_min_relu_to_relu6.rule(
    _bound(_clamp(x, "inner"), "outer") | _clamp(_bound(x, "inner"), "outer"), quantized=SAME_SCALE
)
def two_bounds(b: Builder, x: Value) -> Value:
    """min(max(x, 0), 6) or min(relu(x), 6), in either order → relu6(x); likewise -1..1 and 0..1"""
    return _clamped(b, x, _both(_bounds(b, "inner"), _bounds(b, "outer")))


@transform_min_relu_to_relu6.rule(
    _bound((_Linear | op.Add | op.Sub | op.Mul).any("inner"), "outer"), quantized=WEIGHTS
)
def bound_after_activation(b: Builder, inner: Node) -> Value:
    """min(y, 6), where y has a fused RELU → relu6 of y without it; likewise 0..1"""
    fused = known_bounds(inner.output)
    require(fused != UNBOUNDED, f"{inner} has no fused clamp")
    bounds = _both(fused, _bounds(b, "outer"))
    return _clamped(b, b.like(inner, activation=Activation.NONE), bounds)


@transform_max_to_relu.rule(_bound(x, "outer"), quantized=SAME_SCALE)
def one_bound(b: Builder, x: Value) -> Value:
    """max(x, 0) → relu(x)"""
    return _clamped(b, x, _bounds(b, "outer"))


def _bounds(b: Builder, label: str) -> Bounds:
    node: Node = b.match.bindings[label]
    if node.kind in CLAMPS:
        return CLAMPS[node.kind]
    number = scalar_of(b.value(label + "_limit"))
    return (number, math.inf) if node.kind == "MAXIMUM" else (-math.inf, number)


def _both(first: Bounds, second: Bounds) -> Bounds:
    low, high = common_bounds(first, second)
    require(low < high, "the bounds leave only one value")
    return low, high


def _clamped(b: Builder, x: Value, bounds: Bounds) -> Value:
    for name, candidate in CLAMPS.items():
        if _as_stored(x, candidate) == _as_stored(x, bounds):
            return b.emit(builtin_op(name), x)
    return refuse(f"no operator clamps to {bounds[0]:g}..{bounds[1]:g}")


def _as_stored(x: Value, bounds: Bounds) -> list[float]:
    """Quantized, two bounds do the same if they round to the same integer."""
    if not x.quantization:
        require_float(x)
        return list(bounds)
    require(one_scale(x).scale > 1e-8, f"the scale of {x.name!r} is so small that bounds overflow")
    require(x.dtype.bits == 8 or not x.zero_point, "its zero point is not 0")
    return list(stored_bounds(x, bounds))
