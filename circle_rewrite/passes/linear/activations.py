"""Clamps that the operator in front of them can apply itself."""

import math

import numpy as np

from circle_rewrite.ir import Activation, DType, Node, Quantization, Value, same_quantization
from circle_rewrite.ops import real_constant
from circle_rewrite.ops.elementwise import CLAMPS
from circle_rewrite.passes.linear.upstream import (
    Upstream,
    every_operand,
    first_operand,
    rebuilt,
    routes,
)
from circle_rewrite.passes.linear.weights import LAYER
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    SAME_SCALE,
    Builder,
    Operator,
    Pass,
    Phase,
    Var,
    refuse,
    require,
)
from circle_rewrite.rewrite import operators as op

fuse_activation_function = Pass(
    "fuse_activation_function",
    "RELU, RELU6 and RELU_N1_TO_1 go into the operator that computes their input.",
    Phase.FUSE,
)

_CLAMP = op.Relu | op.Relu6 | op.ReluN1To1
_POOL = op.MaxPool2D | op.AveragePool2D | op.L2Pool2D
_APPLIES_ACTIVATION = LAYER | _POOL | op.Add | op.Sub | op.Mul | op.Div
_BOUNDS = {
    Activation.NONE: (-math.inf, math.inf),
    **{Activation[name]: CLAMPS[name] for name in ("RELU", "RELU6", "RELU_N1_TO_1")},
}

# The zeros that PAD and SPACE_TO_BATCH_ND add are within the bounds of every activation.
_COPYING = (
    op.Reshape | op.Squeeze | op.ExpandDims | op.Transpose | op.Slice | op.StridedSlice | op.Gather
    | op.GatherNd | op.ReverseV2 | op.Tile | op.BroadcastTo | op.Pad | op.PadV2 | op.MirrorPad
    | op.DepthToSpace | op.SpaceToDepth | op.SpaceToBatchNd | op.BatchToSpaceNd
    | op.ResizeNearestNeighbor
)  # fmt: skip
_CROSSABLE = routes((_COPYING, first_operand), (op.Concatenation | op.Pack, every_operand))


@fuse_activation_function.rule(
    _CLAMP(Upstream(_APPLIES_ACTIVATION, _CROSSABLE)).node("clamp"), quantized=ANY_SCALE
)
def activation_into_producer(b: Builder, clamp: Node) -> Value:
    """relu(f(x)) → f(x) with a fused activation, also across operators that only copy elements

    A quantized clamp that keeps the scale multiplies by exactly 1, and takes its bounds from the
    same formula as a fused one. With another scale it rounds a second time, and has to stay.
    """
    activation, before, after = Activation[clamp.kind], clamp.x, clamp.output

    def clamped(value: Value) -> Value:
        node = value.producer
        assert node
        if _APPLIES_ACTIVATION.matches(node):
            return b.like(node, activation=_merged_into(node, activation))
        _require_copies_within(node, activation)
        return rebuilt(b, node, clamped)

    if same_quantization(before.quantization, after.quantization):
        return clamped(before)
    _require_only_an_offset(clamp)
    merged = _merged_into(before.producer, activation)
    return b.like(before.producer, activation=merged, quantization=after.quantization)


@fuse_activation_function.rule(
    op.MaxPool2D(_CLAMP(Var("x")).node("clamp"), options=ANY, activation=ANY).node("pool"),
    quantized=SAME_SCALE,
)
def activation_into_max_pool(b: Builder, clamp: Node, pool: Node, x: Value) -> Value:
    """max_pool(relu(x)) → max_pool(x) with a fused activation"""
    return b.like(pool, x, activation=_merged_into(pool, Activation[clamp.kind]))


@fuse_activation_function.rule(_CLAMP(Var("x")).node("clamp"), quantized=SAME_SCALE)
def idle_activation(b: Builder, clamp: Node, x: Value) -> Value:
    """relu(x) → x, if x's quantization or its producer's activation keeps it within the bounds"""
    (low, high), (least, most) = _BOUNDS[Activation[clamp.kind]], known_bounds(x)
    if x.quantization:
        (low, high), (least, most) = _steps(x, low, high), _steps(x, least, most)
    require(low <= least and most <= high, f"{x.name!r} may be outside of the bounds")
    return x


def known_bounds(value: Value) -> tuple[float, float]:
    """The bounds that the operator which computes a value clamps it to."""
    node, activation = value.producer, Activation.NONE
    if node and _CLAMP.matches(node):
        activation = Activation[node.kind]
    elif node and _APPLIES_ACTIVATION.matches(node) and not _ignores_activation(node):
        activation = node.activation
    return _BOUNDS.get(activation, _BOUNDS[Activation.NONE])


def activated(b: Builder, value: Value, activation: int) -> Value:
    """A new value under an activation, which is fused if the value's producer has room for it."""
    node = value.producer
    require(activation in _BOUNDS, "kernels do not agree on that fused activation")
    if not activation:
        return value
    is_new = node and node.graph is None and _APPLIES_ACTIVATION.matches(node)
    if node and is_new and not node.activation and not _ignores_activation(node):
        return b.like(node, activation=activation)
    (clamp,) = Operator.spelled(Activation(activation).name.replace("_", "")).ops
    return b.emit(clamp, value)


def _ignores_activation(node: Node) -> bool:
    """Whether some kernel for this node does not apply an activation, or has not been seen to."""
    if not LAYER.matches(node):
        return False
    # TFLite Micro's quantized TRANSPOSE_CONV did not until 2026.
    if node.kind == "TRANSPOSE_CONV" and node.output.quantization:
        return True
    quantization = node.filter.quantization
    return bool(node.options.get("weights_format") or (quantization and quantization.scheme))


def _merged_into(node: Node, activation: Activation) -> Activation:
    """The one activation that does what the node's own and then this one do."""
    result = node.output
    require(result.dtype is DType.FLOAT32 or result.quantization, f"it is {result.dtype}")
    require(not _ignores_activation(node), f"not every kernel of {node} applies an activation")
    require(node.activation in _BOUNDS, f"{node} has an activation that is no clamp")
    lows, highs = zip(_BOUNDS[node.activation], _BOUNDS[activation], strict=True)
    merged = [each for each, bounds in _BOUNDS.items() if bounds == (max(lows), min(highs))]
    require(merged, f"no fused activation clamps to [{max(lows)}, {min(highs)}]")
    return merged[0]


def _require_copies_within(node: Node, activation: Activation) -> None:
    for value in node.data:
        is_same = same_quantization(value.quantization, node.output.quantization)
        require(is_same, f"{node} changes the quantization")
    if node.kind == "PADV2":
        (low, high), fill = _BOUNDS[activation], real_constant(node.value)
        is_within = fill is not None and np.all((low <= fill) & (fill <= high))
        require(is_within, f"{node} may pad with a number outside of the bounds")


def _require_only_an_offset(clamp: Node) -> None:
    """Kernels add the zero point after rounding, so they may as well add the clamp's."""
    before, after, producer = clamp.x, clamp.output, clamp.x.producer
    require(
        _one_scale(before).scale == _one_scale(after).scale,
        "the activation changes the scale, which rounds a second time",
    )
    requantizes = (LAYER | op.Add | op.Sub | op.Mul).matches(producer)
    require(requantizes, f"{producer} cannot change the zero point")
    bounds = _BOUNDS[Activation[clamp.kind]]
    (least, most), (low, high) = _steps(before, *bounds), _steps(after, *bounds)
    require(least <= low and high <= most, f"{before.name!r} saturates within the bounds")


def _one_scale(value: Value) -> Quantization:
    quantization = value.quantization
    if not (quantization and quantization.per_tensor and 0 < quantization.scale < math.inf):
        refuse(f"{value.name!r} does not have one scale")
    require(value.dtype.is_integer, f"{value.name!r} is {value.dtype}")
    return quantization


def _steps(value: Value, low: float, high: float) -> tuple[int, int]:
    """Real bounds as a kernel applies them to a quantized value, in steps from its zero point."""
    quantization = _one_scale(value)
    with np.errstate(over="ignore"):
        least, most = quantization.quantize(np.array([low, high]), value.dtype).tolist()
    return least - quantization.zero_point, most - quantization.zero_point
