"""Spares ADD and MUL their broadcasting kernels, which CMSIS-NN lacks."""

from circle_rewrite.ir import Node, Value
from circle_rewrite.passes.tuning import tuning
from circle_rewrite.rewrite import Builder, require, static_shape
from circle_rewrite.rewrite import operators as op


@tuning((op.Add | op.Mul).any("node"))
def broadcast_beforehand(b: Builder, node: Node) -> Value:
    """x * y → x * broadcast_to(y), with both of one shape"""
    shape = static_shape(b.result)
    require(any(value.shape != shape for value in node.operands), "nothing is broadcast")
    operands = [v if v.shape == shape else b.BroadcastTo(v, shape) for v in node.operands]
    return b.like(node, *operands)
