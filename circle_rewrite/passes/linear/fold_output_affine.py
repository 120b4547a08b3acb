"""A scale or a shift after a layer goes into its filter and bias."""

from circle_rewrite.ir import Node, Value
from circle_rewrite.passes.linear.activations import activated
from circle_rewrite.passes.linear.affine import (
    CROSSED_BY_BOTH,
    CROSSED_BY_SCALE,
    CROSSED_BY_SHIFT,
    Affine,
    affine_of,
)
from circle_rewrite.passes.linear.affine_weights import absorbed_after
from circle_rewrite.passes.linear.upstream import Upstream
from circle_rewrite.passes.shared.patterns import AnyConvolution
from circle_rewrite.rewrite import ANY, WEIGHTS, Builder, Operator, Pass, Pattern, Weights
from circle_rewrite.rewrite import operators as op


def _into(name: str, what: str, layer: str) -> Pass:
    return Pass(name, f"{what} after {layer} goes into its weights.")


fuse_mul_with_conv = _into("fuse_mul_with_conv", "A scale", "any convolution")
fuse_mul_with_fullyconnected = _into("fuse_mul_with_fullyconnected", "A scale", "FULLY_CONNECTED")
fuse_add_with_conv = _into("fuse_add_with_conv", "A shift", "CONV_2D or DEPTHWISE_CONV_2D")
fuse_add_with_tconv = _into("fuse_add_with_tconv", "A shift", "TRANSPOSE_CONV")
fuse_add_with_fully_connected = _into("fuse_add_with_fully_connected", "A shift", "FULLY_CONNECTED")
fuse_batchnorm_with_conv = _into("fuse_batchnorm_with_conv", "A batch norm", "CONV_2D")
fuse_batchnorm_with_dwconv = _into(
    "fuse_batchnorm_with_dwconv", "A batch norm", "DEPTHWISE_CONV_2D"
)
fuse_batchnorm_with_tconv = _into("fuse_batchnorm_with_tconv", "A batch norm", "TRANSPOSE_CONV")

c = Weights("c")


def _scale(layers: Operator) -> Pattern:
    y = Upstream(layers, CROSSED_BY_SCALE)
    return (op.Mul | op.Div)(y, c, activation=ANY).node("step") | (-y).node("step")


def _shift(layers: Operator) -> Pattern:
    shifted = (op.Add | op.Sub)(Upstream(layers, CROSSED_BY_SHIFT), c, activation=ANY)
    mirrored = op.Sub(c, Upstream(layers, CROSSED_BY_BOTH), activation=ANY)
    return shifted.node("step") | mirrored.node("step")


def _batchnorm(layers: Operator) -> Pattern:
    scaled = op.Mul(Upstream(layers, CROSSED_BY_BOTH), Weights("gamma")).node("scale")
    return (op.Add | op.Sub)(scaled, c, activation=ANY).node("shift")


@fuse_mul_with_conv.rule(_scale(AnyConvolution), quantized=WEIGHTS)
@fuse_mul_with_fullyconnected.rule(_scale(op.FullyConnected), quantized=WEIGHTS)
def scale_after_layer(b: Builder, step: Node) -> Value:
    """layer(x, w, bias) * c → layer(x, w * c, bias * c), also across operators in between"""
    return activated(b, absorbed_after(b, *affine_of(step)), step.options.get("activation", 0))


@fuse_add_with_conv.rule(_shift(op.Conv2D | op.DepthwiseConv2D), quantized=WEIGHTS)
@fuse_add_with_tconv.rule(_shift(op.TransposeConv), quantized=WEIGHTS)
@fuse_add_with_fully_connected.rule(_shift(op.FullyConnected), quantized=WEIGHTS)
def shift_after_layer(b: Builder, step: Node) -> Value:
    """layer(x, w, bias) + c → layer(x, w, bias + c), also across operators in between"""
    return activated(b, absorbed_after(b, *affine_of(step)), step.activation)


@fuse_batchnorm_with_conv.rule(_batchnorm(op.Conv2D), quantized=WEIGHTS)
@fuse_batchnorm_with_dwconv.rule(_batchnorm(op.DepthwiseConv2D), quantized=WEIGHTS)
@fuse_batchnorm_with_tconv.rule(_batchnorm(op.TransposeConv), quantized=WEIGHTS)
def batchnorm_after_layer(b: Builder, scale: Node, shift: Node) -> Value:
    """layer(x, w, bias) * gamma + c → layer(x, w * gamma, bias * gamma + c)"""
    (y, first), (_, second) = affine_of(scale), affine_of(shift)
    return activated(b, absorbed_after(b, y, Affine(first.scale, second.shift)), shift.activation)
