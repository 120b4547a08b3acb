"""What is known of the numbers that a value holds."""

import math

from circle_rewrite.ir import Activation, DType, Node, Op, Value, same_quantization
from circle_rewrite.ops import builtin_op
from circle_rewrite.ops.functions import CLAMPS
from circle_rewrite.passes.shared.patterns import AnyLayer, AnyPool, Arithmetic
from circle_rewrite.passes.shared.values import numbers_of, scalar
from circle_rewrite.rewrite import operators as op
from circle_rewrite.rewrite import require

Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)

FUSED_CLAMPS: dict[int, Op] = {
    each: builtin_op(each.name) for each in Activation if each.name in CLAMPS
}
"""The operator that each fused activation equals. Kernels ignore the other activations."""
ACTIVATION_BOUNDS: dict[int, Bounds] = {
    Activation.NONE: UNBOUNDED,
    **{activation: CLAMPS[clamp.name] for activation, clamp in FUSED_CLAMPS.items()},
}

AnyClamp = op.Relu | op.Relu6 | op.ReluN1To1 | op.Relu0To1
Activating = AnyLayer | AnyPool | Arithmetic
"""The operators whose fused activation is the last thing that they do."""

_NeverNegative = op.Abs | op.Exp | op.Logistic | op.Square | op.SquaredDifference
_KeepingTheSign = op.Add | op.Mul | op.Sum | op.Mean | op.MaxPool2D | op.Reshape | op.Transpose


def ignores_activation(node: Node) -> bool:
    """Whether some kernel for this node does not apply an activation, or has not been seen to."""
    if not AnyLayer.matches(node):
        return False
    # TFLite Micro's quantized TRANSPOSE_CONV did not until 2026.
    if node.kind == "TRANSPOSE_CONV" and node.output.quantization:
        return True
    quantization = node.filter.quantization
    return bool(node.options.get("weights_format") or (quantization and quantization.scheme))


def known_bounds(value: Value) -> Bounds:
    """The bounds that the operator which computes a value clamps it to."""
    node = value.producer
    if node and AnyClamp.matches(node):
        return CLAMPS[node.kind]
    if node and Activating.matches(node) and not ignores_activation(node):
        return ACTIVATION_BOUNDS.get(node.activation, UNBOUNDED)
    return UNBOUNDED


def common_bounds(first: Bounds, second: Bounds) -> Bounds:
    return max(first[0], second[0]), min(first[1], second[1])


def is_never_negative(value: Value, depth: int = 6) -> bool:
    """For float32 only, since integers wrap around."""
    if (number := scalar(value)) is not None:
        return number >= 0
    if not (depth and value.dtype is DType.FLOAT32 and (node := value.producer)):
        return False
    is_square = op.Mul.matches(node) and node.x is node.y
    if is_square or _NeverNegative.matches(node) or known_bounds(value)[0] >= 0:
        return True
    return _KeepingTheSign.matches(node) and all(is_never_negative(v, depth - 1) for v in node.data)


def pad_fill(pad: Node) -> float:
    """The stored number that a PAD or PADV2 adds."""
    quantization = pad.x.quantization
    for value in (*pad.data, pad.output):
        require(same_quantization(value.quantization, quantization), f"{pad} changes the scale")
    require(not quantization or quantization.per_tensor, f"{pad} does not have one scale")
    if pad.kind == "PAD":
        return _stored_zero(pad.x)
    fill = numbers_of(pad.value)
    require(fill.size == 1, f"{pad} does not pad with one number")
    return fill.item()


def require_zero_fill(pad: Node) -> None:
    require(pad_fill(pad) == _stored_zero(pad.x), f"{pad} does not add zeros")


def _stored_zero(value: Value) -> int:
    return value.quantization.zero_point if value.quantization else 0
