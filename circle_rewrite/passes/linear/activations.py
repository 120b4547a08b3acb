"""Fuses RELU and its kin into the operator that computes their input."""

import numpy as np

from circle_rewrite.analysis.ranges import common_bounds, ignores_activation, known_bounds
from circle_rewrite.ir import Activation, Bounds, DType, Node, Value, quantized_alike
from circle_rewrite.ops.functions import ACTIVATION_BOUNDS, CLAMPS, FUSED_CLAMPS
from circle_rewrite.passes.linear.upstream import (
    Upstream,
    every_operand,
    first_operand,
    rebuilt,
    routes,
)
from circle_rewrite.passes.shared.channels import stored_bounds
from circle_rewrite.passes.shared.parts import AnySplit
from circle_rewrite.passes.shared.patterns import Activating, AnyJoin, AnyLayer, operators_where
from circle_rewrite.passes.shared.values import one_scale, real_numbers_of
from circle_rewrite.rewrite import ANY, ANY_SCALE, SAME_SCALE, Builder, Pass, Var, require
from circle_rewrite.rewrite import operators as op
from circle_rewrite.rewrite.conditions import producer_of

fuse_activation_function = Pass(
    "fuse_activation_function",
    "RELU, RELU6 and RELU_N1_TO_1 go into the operator that computes their input.",
)

_Clamp = op.Relu | op.Relu6 | op.ReluN1To1

# The zeros that PAD and SPACE_TO_BATCH_ND add are within the bounds of every activation.
_Copying = operators_where(lambda each: each.moves_data and each not in AnySplit.ops)
_CROSSABLE = routes((_Copying, first_operand), (AnyJoin, every_operand))


@fuse_activation_function.rule(
    _Clamp(Upstream(Activating, _CROSSABLE)).node("clamp"), quantized=ANY_SCALE
)
def activation_into_producer(b: Builder, clamp: Node) -> Value:
    """relu(f(x)) → f(x) with a fused activation, also across operators that only copy elements

    A quantized clamp that keeps the scale multiplies by exactly 1, and takes its bounds from the
    same formula as a fused one. With another scale it rounds a second time, and has to stay.
    """
    activation, before, after = Activation[clamp.kind], clamp.x, clamp.output

    def clamped(value: Value) -> Value:
        node = producer_of(value)
        if Activating.matches(node):
            return b.like(node, activation=_merged_into(node, activation))
        _require_copies_within(node, activation)
        return rebuilt(b, node, clamped)

    if quantized_alike(before, after):
        return clamped(before)
    _require_only_an_offset(clamp)
    merged = _merged_into(producer := producer_of(before), activation)
    return b.like(producer, activation=merged, quantization=after.quantization)


@fuse_activation_function.rule(
    op.MaxPool2D(_Clamp(Var("x")).node("clamp"), options=ANY, activation=ANY).node("pool"),
    quantized=SAME_SCALE,
)
def activation_into_max_pool(b: Builder, clamp: Node, pool: Node, x: Value) -> Value:
    """max_pool(relu(x)) → max_pool(x) with a fused activation"""
    return b.like(pool, x, activation=_merged_into(pool, Activation[clamp.kind]))


@fuse_activation_function.rule(_Clamp(Var("x")).node("clamp"), quantized=SAME_SCALE)
def idle_activation(b: Builder, clamp: Node, x: Value) -> Value:
    """relu(x) → x, if x's quantization or its producer's activation keeps it within the bounds"""
    both = CLAMPS[clamp.kind], known_bounds(x)
    (low, high), (least, most) = (_steps(x, each) if x.quantization else each for each in both)
    require(low <= least and most <= high, f"{x.name!r} may be outside of the bounds")
    return x


def activated(b: Builder, value: Value, activation: int) -> Value:
    """A new value under an activation, which is fused if the value's producer has room for it."""
    node = value.producer
    require(activation in ACTIVATION_BOUNDS, "kernels do not agree on that fused activation")
    if not activation:
        return value
    is_new = node and node.graph is None and Activating.matches(node)
    if node and is_new and not node.activation and not ignores_activation(node):
        return b.like(node, activation=activation)
    return b.emit(FUSED_CLAMPS[activation], value)


def _merged_into(node: Node, activation: Activation) -> int:
    """The one activation that does what the node's own and then this one do."""
    result = node.output
    require(result.dtype is DType.FLOAT32 or result.quantization, f"it is {result.dtype}")
    require(not ignores_activation(node), f"not every kernel of {node} applies an activation")
    require(node.activation in ACTIVATION_BOUNDS, f"{node} has an activation that is no clamp")
    both = common_bounds(ACTIVATION_BOUNDS[node.activation], ACTIVATION_BOUNDS[activation])
    merged = [each for each, bounds in ACTIVATION_BOUNDS.items() if bounds == both]
    require(merged, f"no fused activation clamps to {list(both)}")
    return merged[0]


def _require_copies_within(node: Node, activation: Activation) -> None:
    require(quantized_alike(node.output, *node.data), f"{node} changes the quantization")
    if node.kind == "PADV2":
        (low, high), fill = ACTIVATION_BOUNDS[activation], real_numbers_of(node.value)
        is_within = np.all((low <= fill) & (fill <= high))
        require(is_within, f"{node} may pad with a number outside of the bounds")


def _require_only_an_offset(clamp: Node) -> None:
    """Kernels add the zero point after rounding, so they may as well add the clamp's."""
    before, after, producer = clamp.x, clamp.output, clamp.x.producer
    keeps_scale = one_scale(before).scale == one_scale(after).scale
    require(keeps_scale, "the activation changes the scale, which rounds a second time")
    requantizes = (AnyLayer | op.Add | op.Sub | op.Mul).matches(producer)
    require(requantizes, f"{producer} cannot change the zero point")
    (least, most), (low, high) = (_steps(each, CLAMPS[clamp.kind]) for each in (before, after))
    require(least <= low and high <= most, f"{before.name!r} saturates within the bounds")


def _steps(value: Value, bounds: Bounds) -> list[int]:
    """Real bounds as a kernel applies them to a quantized value, in steps from its zero point."""
    return [stored - value.zero_point for stored in stored_bounds(value, bounds)]
