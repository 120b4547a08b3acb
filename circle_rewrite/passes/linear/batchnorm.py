"""Batch norms that stand alone. These rules prepare them for other tools, and are opt-in."""

import numpy as np

from circle_rewrite.ir import Activation, Array, Node, Value
from circle_rewrite.passes.linear.activations import activated
from circle_rewrite.passes.linear.affine import affine_of
from circle_rewrite.passes.linear.fold_input_affine import NEGLIGIBLE_GAMMA
from circle_rewrite.passes.shared.values import static_size
from circle_rewrite.rewrite import ANY, Builder, Const, Pass, Var, Weights, require
from circle_rewrite.rewrite.operators import Add, Mul

make_batchnorm_gamma_positive = Pass(
    "make_batchnorm_gamma_positive",
    "Negative scales of a batch norm before RELU become 1e-10. Their channels lose their "
    "signal, so measure the model's accuracy afterwards.",
    tolerance=1.0,
)
replace_cw_mul_add_with_depthwise_conv = Pass(
    "replace_cw_mul_add_with_depthwise_conv",
    "A scale and a shift by channel become a 1x1 DEPTHWISE_CONV_2D, which has a scale for each "
    "channel when it is quantized.",
)

x, beta = Var("x"), Weights("beta")
_scaled = Mul(x, Const("gamma")).node("scale")


@make_batchnorm_gamma_positive.rule(Add(_scaled, beta, activation=Activation.RELU).node("shift"))
def positive_gamma(
    b: Builder, x: Value, gamma: Array, scale: Node, shift: Node, beta: Value
) -> Value:
    """relu(x * gamma + beta) → the same, with 1e-10 for each negative gamma"""
    _per_channel(x, scale, shift)
    require((gamma < 0).any(), "no scale is negative")
    positive = b.constant(np.where(gamma < 0, NEGLIGIBLE_GAMMA, gamma), x.dtype)
    return b.like(shift, b.Mul(x, positive), beta)


@replace_cw_mul_add_with_depthwise_conv.rule(Add(_scaled, beta, activation=ANY).node("shift"))
def batchnorm_as_depthwise(b: Builder, x: Value, scale: Node, shift: Node) -> Value:
    """x * gamma + beta → depthwise_conv(x, gamma, beta), at rank 4"""
    require(x.rank == 4, "it is not of rank 4")
    gammas, betas = _per_channel(x, scale, shift)
    conv = b.DepthwiseConv2D(x, b.constant(gammas.reshape(1, 1, 1, -1)), b.constant(betas))
    return activated(b, conv, shift.activation)


def _per_channel(x: Value, scale: Node, shift: Node) -> tuple[Array, Array]:
    count = static_size(x, -1)
    return affine_of(scale)[1].per_channel(count)[0], affine_of(shift)[1].per_channel(count)[1]
