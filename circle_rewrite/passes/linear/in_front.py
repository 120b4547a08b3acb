"""A scale or a shift in front of layers goes into their filters and biases."""

from functools import partial

import numpy as np

from circle_rewrite.ir import Activation, Array, Node, Padding, Value
from circle_rewrite.ops import real_constant
from circle_rewrite.ops.spatial import same_padding, spans
from circle_rewrite.passes.linear.affine import (
    CROSSED_BY_BOTH,
    CROSSED_BY_SCALE,
    CROSSED_BY_SHIFT,
    SCALING,
    SHIFTING,
    Affine,
    affine_of,
    is_step,
    reshaped_table,
)
from circle_rewrite.passes.linear.upstream import LONGEST_PATH
from circle_rewrite.passes.linear.weights import (
    LAYER,
    bias_of,
    dense_storage,
    finite,
    new_bias,
    output_axis,
    output_channels,
    require_plain_float,
    scaled_filter,
)
from circle_rewrite.rewrite import (
    Builder,
    Operator,
    Pass,
    Phase,
    Rewriter,
    known_shape,
    refuse,
    require,
    static_shape,
)
from circle_rewrite.rewrite.joint import JointRewrite
from circle_rewrite.rewrite.operators import Add, Mul

fuse_add_to_fullyconnected_bias = Pass(
    "fuse_add_to_fullyconnected_bias",
    "A shift in front of FULLY_CONNECTED goes into its bias.",
    Phase.FUSE,
)
fuse_mul_to_fullyconnected_weights = Pass(
    "fuse_mul_to_fullyconnected_weights",
    "A scale in front of FULLY_CONNECTED goes into its weights.",
    Phase.FUSE,
)
fuse_mul_add_to_conv = Pass(
    "fuse_mul_add_to_conv",
    "A scale in front of a convolution goes into its weights, as does a shift if it does not pad.",
    Phase.FUSE,
)
fuse_preactivation_batchnorm = Pass(
    "fuse_preactivation_batchnorm",
    "The scale of a batch norm crosses its RELU into the next layers, even if it is so small that "
    "the tensor in between leaves the range of float16.",
    Phase.FUSE,
    default=False,
)

NEGLIGIBLE_GAMMA = 1e-10
_SMALLEST_GAMMA = 1e-3
"""Relative to the shift. The quotient then suits delegates that compute in float16."""
_MOST_READERS = 64
# A shift that centres the data keeps the layer's sum small. Without it, that sum has terms of the
# shift's size, and rounding them must not show in the result. Pixel means are within the limit.
_LARGEST_SHIFT = 256
_LARGEST_TERM = 64
"""Relative to the spread of the results. Float32 rounds such a sum by about 1e-5 of it."""
_SPREAD = (1, 32)
"""The spread is taken to be the filter's norm, within these bounds. A larger norm suggests data
that hardly varies."""

_Tree = list[tuple[Node, Value]]
"""The nodes from a value down to the layers that read it, each with the operand on the way."""


@fuse_add_to_fullyconnected_bias.graph_step
def shift_before_fully_connected(rewriter: Rewriter) -> None:
    """fc(x + c, w, bias) → fc(x, w, bias + w·c), if all that reads the sum can take c"""
    _fold_steps(rewriter, SHIFTING, convolutions=False)


@fuse_mul_to_fullyconnected_weights.graph_step
def scale_before_fully_connected(rewriter: Rewriter) -> None:
    """fc(x * c, w) → fc(x, w * c), if all that reads the product can take c"""
    _fold_steps(rewriter, SCALING, convolutions=False)


@fuse_mul_add_to_conv.graph_step
def affine_before_convolution(rewriter: Rewriter) -> None:
    """conv(x * a + c, w, bias) → conv(x, w * a, bias + w·c); c only if no padding is added"""
    _fold_steps(rewriter, SCALING | SHIFTING, convolutions=True)


@fuse_mul_add_to_conv.graph_step
def scale_across_shift(rewriter: Rewriter) -> None:
    """conv(x * a + c, w) → conv(x + c / a, w * a), where c has to stay; across RELU if a > 0"""
    _fold_scales_across_shifts(rewriter, _SMALLEST_GAMMA)


@fuse_preactivation_batchnorm.graph_step
def preactivation_batchnorm(rewriter: Rewriter) -> None:
    """conv(relu(x * gamma + beta), w) → conv(relu(x + beta / gamma), w * gamma), for gamma ≥ 0"""
    _fold_scales_across_shifts(rewriter, 0)


def _fold_scales_across_shifts(rewriter: Rewriter, smallest: float) -> None:
    for node in rewriter.graph:
        is_shift = node.graph and is_step(node, Add) and _feeds_layer(node)
        if is_shift and any(is_step(value.producer, Mul) for value in node.data):
            plan = partial(_fold_gamma, shift=node, smallest=smallest)
            JointRewrite(rewriter).attempt(node, plan)


def _fold_steps(rewriter: Rewriter, steps: Operator, *, convolutions: bool) -> None:
    """Backwards, so that of several steps in a row each finds the layers right behind it."""
    for node in reversed(list(rewriter.graph)):
        if node.graph and is_step(node, steps) and _feeds_layer(node):
            JointRewrite(rewriter).attempt(node, partial(_fold, step=node, convs=convolutions))


def _feeds_layer(node: Node) -> bool:
    """A quick look along the first readers, which spares most nodes the full search."""
    for _ in range(LONGEST_PATH + 1):
        if not node.outputs or not node.output.uses:
            return False
        node, _ = next(iter(node.output.uses))
        if node.op not in CROSSED_BY_SCALE:
            break
    return LAYER.matches(node)


def _fold(rewrite: JointRewrite, step: Node, convs: bool) -> None:
    require(not step.options.get("activation"), f"{step} has a fused activation")
    x, affine = affine_of(step)
    tree = _readers(step.output, affine)
    has_convs = any(LAYER.matches(node) and node.kind != "FULLY_CONNECTED" for node, _ in tree)
    require(convs or not has_convs, "a convolution reads it, which is for fuse_mul_add_to_conv")
    require(has_convs or not convs, "no convolution reads it")
    _rebuild(rewrite, step, tree, x, affine)


def _fold_gamma(rewrite: JointRewrite, shift: Node, smallest: float) -> None:
    product, beta = affine_of(shift)
    scale = product.producer
    assert scale
    require(len(product.uses) == 1 and not product.is_output, f"{product.name!r} has other users")
    require(not scale.activation, f"{scale} has a fused activation")
    x, gamma = affine_of(scale)
    require(shift.activation in (Activation.NONE, Activation.RELU), f"{shift} clamps from above")
    require(not shift.activation or gamma.scale.min() >= 0, "a negative scale cannot cross RELU")
    require((np.abs(gamma.scale) >= smallest * np.abs(beta.shift)).all(), "a scale is too small")
    gamma = Affine.of(np.where(gamma.scale == 0, NEGLIGIBLE_GAMMA, gamma.scale))
    b = rewrite.builder(shift, scale)
    rectified = b.like(shift, x, b.constant(finite(beta.shift / gamma.scale)))
    _rebuild(rewrite, shift, _readers(shift.output, gamma), rectified, gamma)


def _readers(start: Value, affine: Affine) -> _Tree:
    """Everything that depends on `start`, down to layers. Refuses if something else does."""
    crossable = CROSSED_BY_SHIFT if affine.shifts else CROSSED_BY_SCALE
    crossable = CROSSED_BY_BOTH if affine.shifts and affine.scales else crossable
    tree: dict[Node, Value] = {}
    pending = [start]
    while pending:
        value = pending.pop()
        require(not value.is_output, f"{value.name!r} is also an output of the graph")
        require(len(tree) + len(value.uses) <= _MOST_READERS, f"{start.name!r} has too many users")
        for user, _ in value.uses:
            require(user not in tree, f"{start.name!r} reaches {user} twice")
            tree[user] = value
            if LAYER.matches(user) and user.x is value:
                continue
            routes = crossable[user.op](user) if user.op in crossable and not user.pinned else []
            require([value] in routes, f"{value.name!r} is also used by {user}")
            pending.append(user.output)
    return list(tree.items())


def _rebuild(rewrite: JointRewrite, step: Node, tree: _Tree, x: Value, affine: Affine) -> None:
    """Build the tree anew on `x`, where it used to start from the result of `step`, `affine(x)`."""
    sources = {step.output: (x, affine)}
    for node, operand in tree:
        source, pending = sources[operand]
        b = rewrite.builder(node, step)
        if LAYER.matches(node):
            rewrite.replace(node.output, _absorbing(b, node, source, pending))
        else:
            behind = pending.across(node, operand, upstream=False)
            operands = [source if value is operand else value for value in node.inputs]
            sources[node.output] = b.like(node, *operands), behind


def _absorbing(b: Builder, layer: Node, x: Value, affine: Affine) -> Value:
    """A layer that makes of `x` what this one makes of `affine(x)`."""
    require_plain_float(layer)
    require(not layer.filter.quantization, f"{layer} quantizes its input, and would round it anew")
    dense_storage(layer.filter)
    scale, shift = (_by_weight(layer, part) for part in (affine.scale, affine.shift))
    bias = layer.bias
    if affine.shifts:
        bias = new_bias(b, layer, bias_of(layer) + _response(layer, shift))
    return b.like(layer, x=x, filter=scaled_filter(b, layer, scale), bias=bias)


def _by_weight(layer: Node, table: Array) -> Array:
    """From a number for each input channel, that of the channel which each weight multiplies."""
    if not table.ndim:
        return table
    shape = static_shape(layer.filter)
    if layer.kind == "FULLY_CONNECTED":
        rows = reshaped_table(table, known_shape(layer.x), shape[1:])
        return rows.reshape(shape[1])
    require(table.ndim == 1, "the constant does not vary by channel alone")
    if layer.kind == "DEPTHWISE_CONV_2D":
        return np.repeat(table, shape[3] // len(table))
    groups = table.reshape(-1, 1, 1, shape[3])
    require(shape[0] % len(groups) == 0, f"the groups of {layer} are uneven")
    return np.repeat(groups, shape[0] // len(groups), axis=0)


def _response(layer: Node, shift: Array) -> Array:
    """What the filter makes of an input that is `shift` everywhere."""
    require(_sees_no_padding(layer), f"{layer} pads with zeros, which the shift does not reach")
    require(np.abs(shift).max() <= _LARGEST_SHIFT, "the shift is so large that digits would cancel")
    weights = real_constant(layer.filter)
    if weights is None:
        refuse(f"the constant {layer.filter.name!r} cannot be read")
    with np.errstate(all="ignore"):
        terms = _by_result(layer, weights * shift.astype(np.float32))
        spread = np.clip(np.linalg.norm(_by_result(layer, weights), axis=1).max(), *_SPREAD)
        total = terms.sum(axis=1, dtype=np.float64)
        largest = np.maximum(np.abs(total), np.linalg.norm(terms, axis=1)).max()
    require(largest <= _LARGEST_TERM * spread, "the shift is so large that digits would cancel")
    return total


def _by_result(layer: Node, weights: Array) -> Array:
    """A row for each output channel."""
    return np.moveaxis(weights, output_axis(layer), 0).reshape(output_channels(layer), -1)


def _sees_no_padding(layer: Node) -> bool:
    if layer.kind == "FULLY_CONNECTED":
        return True
    if layer.kind == "TRANSPOSE_CONV":
        is_pointwise = static_shape(layer.filter)[1:3] == (layer.stride_h, layer.stride_w) == (1, 1)
        return is_pointwise and known_shape(layer.x)[1:3] == known_shape(layer.output)[1:3]
    if layer.padding == Padding.VALID:
        return True
    axes = zip(
        known_shape(layer.x)[1:3], spans(layer), (layer.stride_h, layer.stride_w), strict=True
    )
    return all(
        span == 1 or (isinstance(size, int) and not any(same_padding(size, span, stride)))
        for size, span, stride in axes
    )
