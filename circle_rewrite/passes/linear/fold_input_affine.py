"""A scale or a shift before layers goes into their filters and biases."""

import numpy as np

from circle_rewrite.ir import Activation, Node, Value, is_static
from circle_rewrite.ops.axes import result_axis
from circle_rewrite.passes.linear.affine import (
    CROSSED_BY_SCALE,
    Affine,
    AnyStep,
    Scaling,
    Shifting,
    affine_of,
    is_step,
)
from circle_rewrite.passes.linear.affine_weights import absorbed_before
from circle_rewrite.passes.linear.upstream import LONGEST_PATH
from circle_rewrite.passes.linear.weights import finite
from circle_rewrite.passes.shared.patterns import AnyConvolution, AnyLayer, AnyReshape, nodes_of
from circle_rewrite.passes.shared.values import sole_user, with_operand
from circle_rewrite.rewrite import Operator, Pass, Rewriter, known_shape, require
from circle_rewrite.rewrite.conditions import producer_of
from circle_rewrite.rewrite.operators import Add, Mul
from circle_rewrite.rewrite.transaction import Transaction

fuse_add_to_fullyconnected_bias = Pass(
    "fuse_add_to_fullyconnected_bias", "A shift before FULLY_CONNECTED goes into its bias."
)
fuse_mul_to_fullyconnected_weights = Pass(
    "fuse_mul_to_fullyconnected_weights",
    "A scale before FULLY_CONNECTED goes into its weights.",
)
fuse_mul_add_to_conv = Pass(
    "fuse_mul_add_to_conv",
    "A scale before a convolution goes into its weights, as does a shift if it does not pad.",
)
fuse_preactivation_batchnorm = Pass(
    "fuse_preactivation_batchnorm",
    "The scale of a batch norm crosses its RELU into the next layers, even if it is so small that "
    "the tensor in between leaves the range of float16.",
)

NEGLIGIBLE_GAMMA = 1e-10
_SMALLEST_GAMMA = 1e-3
"""Relative to the shift. The quotient then suits delegates that compute in float16."""
_MOST_READERS = 64

_Tree = list[tuple[Node, Value]]
"""The nodes from a value down to the layers that read it, each with the operand on the way."""


@fuse_add_to_fullyconnected_bias.graph_step
def shift_before_fully_connected(rewriter: Rewriter) -> None:
    """fc(x + c, w, bias) → fc(x, w, bias + w·c), if all that reads the sum can take c"""
    _fold_steps(rewriter, Shifting, convolutions=False)


@fuse_mul_to_fullyconnected_weights.graph_step
def scale_before_fully_connected(rewriter: Rewriter) -> None:
    """fc(x * c, w) → fc(x, w * c), if all that reads the product can take c"""
    _fold_steps(rewriter, Scaling, convolutions=False)


@fuse_mul_add_to_conv.graph_step
def affine_before_convolution(rewriter: Rewriter) -> None:
    """conv(x * a + c, w, bias) → conv(x, w * a, bias + w·c); c only if no padding is added"""
    _fold_steps(rewriter, AnyStep, convolutions=True)


@fuse_mul_add_to_conv.graph_step
def scale_across_shift(rewriter: Rewriter) -> None:
    """conv(x * a + c, w) → conv(x + c / a, w * a), where c has to stay; across RELU if a > 0"""
    _fold_scales_across_shifts(rewriter, _SMALLEST_GAMMA)


@fuse_preactivation_batchnorm.graph_step
def preactivation_batchnorm(rewriter: Rewriter) -> None:
    """conv(relu(x * gamma + beta), w) → conv(relu(x + beta / gamma), w * gamma), for gamma ≥ 0"""
    _fold_scales_across_shifts(rewriter, 0)


def _fold_scales_across_shifts(rewriter: Rewriter, smallest: float) -> None:
    for node in nodes_of(Add, rewriter.graph):
        is_shift = node.graph and _feeds_layer(node) and is_step(node)
        if is_shift and any(is_step(value.producer, Mul) for value in node.data):
            with rewriter.transaction(node) as edit:
                _fold_gamma(edit, node, smallest)


def _fold_steps(rewriter: Rewriter, steps: Operator, *, convolutions: bool) -> None:
    """Backwards, so that of several steps in a row each finds the layers right after it."""
    for node in reversed(nodes_of(steps, rewriter.graph)):
        if node.graph and _feeds_layer(node) and is_step(node):
            with rewriter.transaction(node) as edit:
                _fold(edit, node, convolutions)


def _feeds_layer(node: Node) -> bool:
    """A quick look along the first readers, which spares most nodes the full search."""
    for _ in range(LONGEST_PATH + 1):
        if not node.outputs or not node.output.uses:
            return False
        node, _ = next(iter(node.output.uses))
        if node.op not in CROSSED_BY_SCALE:
            break
    return AnyLayer.matches(node)


def _fold(edit: Transaction, step: Node, convolutions: bool) -> None:
    require(not step.options.get("activation"), f"{step} has a fused activation")
    x, affine = affine_of(step, unless_resized=True)
    tree = _readers(step.output, affine)
    is_convolved = any(AnyConvolution.matches(node) for node, _ in tree)
    if convolutions:
        require(is_convolved, "no convolution reads it")
    else:
        require(not is_convolved, "a convolution reads it, which is for fuse_mul_add_to_conv")
    _rebuild(edit, step, tree, x, affine)


def _fold_gamma(edit: Transaction, shift: Node, smallest: float) -> None:
    product, beta = affine_of(shift, unless_resized=True)
    scale = producer_of(product)
    require(sole_user(product), f"{product.name!r} has other users")
    require(not scale.activation, f"{scale} has a fused activation")
    x, gamma = affine_of(scale, unless_resized=True)
    require(shift.activation in (Activation.NONE, Activation.RELU), f"{shift} clamps from above")
    require(not shift.activation or gamma.scale.min() >= 0, "a negative scale cannot cross RELU")
    require((np.abs(gamma.scale) >= smallest * np.abs(beta.shift)).all(), "a scale is too small")
    gamma = Affine.of(np.where(gamma.scale == 0, NEGLIGIBLE_GAMMA, gamma.scale))
    b = edit.builder(shift, scale)
    rectified = b.like(shift, x, b.constant(finite(beta.shift / gamma.scale)))
    _rebuild(edit, shift, _readers(shift.output, gamma), rectified, gamma)


def _readers(start: Value, affine: Affine) -> _Tree:
    """Everything that depends on `start`, down to layers. Refuses if something else does."""
    crossable = affine.crossable
    tree: dict[Node, Value] = {}
    pending = [start]
    while pending:
        value = pending.pop()
        require(not value.is_output, f"{value.name!r} is also an output of the graph")
        require(len(tree) + len(value.uses) <= _MOST_READERS, f"{start.name!r} has too many users")
        for user, _ in value.uses:
            require(user not in tree, f"{start.name!r} reaches {user} twice")
            tree[user] = value
            if AnyLayer.matches(user) and user.x is value:
                continue
            routes = crossable[user.op](user) if user.op in crossable and not user.pinned else []
            require([value] in routes, f"{value.name!r} is also used by {user}")
            pending.append(user.output)
    return list(tree.items())


def _rebuild(edit: Transaction, step: Node, tree: _Tree, x: Value, affine: Affine) -> None:
    """Build the tree anew on `x`, where it used to start from the result of `step`, `affine(x)`."""
    sources = {step.output: (x, affine)}
    for node, operand in tree:
        source, pending = sources[operand]
        b = edit.builder(node, step)
        if AnyLayer.matches(node):
            edit.replace(node.output, absorbed_before(b, node, source, pending))
        else:
            after = pending.across(node, operand, upstream=False)
            result = b.like(node, *with_operand(node, operand, source))
            _require_broadcast_can_wait(node, operand, source, result)
            sources[node.output] = result, after


def _require_broadcast_can_wait(node: Node, old: Value, new: Value, result: Value) -> None:
    """`old` was broadcast where an app resized an axis to 1, and `new` is not."""
    if old.shape == new.shape or (AnyReshape.matches(node) and is_static(result.shape)):
        return  # That RESHAPE fails on fewer elements.
    for axis, (was, now) in enumerate(zip(known_shape(old), known_shape(new), strict=True)):
        is_kept = was == now or result_axis(node, node.inputs.index(old), axis) is not None
        require(is_kept, f"{node} works along an axis that an app may resize; see --fixed-shapes")
