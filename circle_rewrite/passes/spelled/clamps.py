"""MINIMUM and MAXIMUM with constants as RELU, RELU6, RELU_N1_TO_1 or RELU_0_TO_1."""

import math

import numpy as np

from circle_rewrite.ir import Activation, Node, Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.ops.functions import CLAMPS
from circle_rewrite.passes.shared.bounds import (
    UNBOUNDED,
    AnyClamp,
    Bounds,
    common_bounds,
    known_bounds,
)
from circle_rewrite.passes.shared.values import one_scale, require_float, require_small, scalar
from circle_rewrite.rewrite import (
    SAME_SCALE,
    WEIGHTS,
    Builder,
    Pass,
    Pattern,
    Phase,
    Var,
    Weights,
    refuse,
    require,
)
from circle_rewrite.rewrite.operators import (
    Add,
    Conv2D,
    DepthwiseConv2D,
    FullyConnected,
    Maximum,
    Minimum,
    Mul,
    Sub,
)

transform_min_max_to_relu6 = Pass(
    "transform_min_max_to_relu6",
    "MINIMUM and MAXIMUM become RELU6, or another clamp that has their bounds.",
    Phase.RECOGNIZE,
)
transform_min_relu_to_relu6 = Pass(
    "transform_min_relu_to_relu6",
    "MINIMUM and RELU become RELU6, or another clamp that has their bounds.",
    Phase.RECOGNIZE,
)
transform_max_to_relu = Pass(
    "transform_max_to_relu", "A single MAXIMUM or MINIMUM becomes a clamp.", Phase.RECOGNIZE
)

_Linear = Conv2D | DepthwiseConv2D | FullyConnected

x = Var("x")


def _bound(operand: Pattern, label: str) -> Pattern:
    return (Minimum | Maximum)(operand, Weights(label + "_limit")).node(label)


def _clamp(operand: Pattern, label: str) -> Pattern:
    return AnyClamp(operand).node(label)


@transform_min_max_to_relu6.rule(_bound(_bound(x, "inner"), "outer"), quantized=SAME_SCALE)
@transform_min_relu_to_relu6.rule(
    _bound(_clamp(x, "inner"), "outer") | _clamp(_bound(x, "inner"), "outer"), quantized=SAME_SCALE
)
def two_bounds(
    b: Builder,
    x: Value,
    inner: Node,
    outer: Node,
    inner_limit: Value | None,
    outer_limit: Value | None,
) -> Value:
    """min(max(x, 0), 6) or min(relu(x), 6), in either order → relu6(x); likewise -1..1 and 0..1"""
    return _clamped(b, x, _both(_bounds(inner, inner_limit), _bounds(outer, outer_limit)))


@transform_min_relu_to_relu6.rule(
    _bound((_Linear | Add | Sub | Mul).any("inner"), "outer"), quantized=WEIGHTS
)
def bound_behind_activation(b: Builder, inner: Node, outer: Node, outer_limit: Value) -> Value:
    """min(y, 6), where y has a fused RELU → relu6 of y without it; likewise 0..1"""
    fused = known_bounds(inner.output)
    require(fused != UNBOUNDED, f"{inner} has no fused clamp")
    bounds = _both(fused, _bounds(outer, outer_limit))
    return _clamped(b, b.like(inner, activation=Activation.NONE), bounds)


@transform_max_to_relu.rule(_bound(x, "outer"), quantized=SAME_SCALE)
def one_bound(b: Builder, x: Value, outer: Node, outer_limit: Value) -> Value:
    """max(x, 0) → relu(x)"""
    return _clamped(b, x, _bounds(outer, outer_limit))


def _bounds(node: Node, limit: Value | None) -> Bounds:
    if limit is None:
        return CLAMPS[node.kind]
    if (number := scalar(limit)) is None:
        refuse(f"{limit.name!r} is not one real number")
    return (number, math.inf) if node.kind == "MAXIMUM" else (-math.inf, number)


def _both(first: Bounds, second: Bounds) -> Bounds:
    low, high = common_bounds(first, second)
    require(low < high, "the bounds leave only one value")
    return low, high


def _clamped(b: Builder, x: Value, bounds: Bounds) -> Value:
    for name, candidate in CLAMPS.items():
        if _as_stored(x, candidate) == _as_stored(x, bounds):
            if name == "RELU_0_TO_1" and _Linear.matches(x.producer):
                require_small(x)  # XNNPACK merges MINIMUM and MAXIMUM into such a producer.
            return b.emit(builtin_op(name), x)
    return refuse(f"no operator clamps to {bounds[0]:g}..{bounds[1]:g}")


def _as_stored(x: Value, bounds: Bounds) -> list[float]:
    """Quantized, two bounds do the same if they round to the same integer."""
    if not x.quantization:
        require_float(x)
        return list(bounds)
    quantization = one_scale(x)
    require(quantization.scale > 1e-8, f"the scale of {x.name!r} is so small that bounds overflow")
    require(x.dtype.bits == 8 or not quantization.zero_point, "its zero point is not 0")
    return quantization.quantize(np.clip(bounds, -1e20, 1e20), x.dtype).tolist()
