"""Spares ADD and MUL their broadcasting kernels, which CMSIS-NN lacks."""

from collections.abc import Sequence

from circle_rewrite.ir import Node, Value
from circle_rewrite.passes.tuning import tuning
from circle_rewrite.rewrite import Builder, require, static_shape
from circle_rewrite.rewrite import operators as op


@tuning((op.Add | op.Mul).any("node"))
def broadcast_beforehand(b: Builder, node: Node) -> Value:
    """x * y → x * broadcast_to(y), with both of one shape"""
    return without_broadcasting(b, [node])


def without_broadcasting(b: Builder, nodes: Sequence[Node]) -> Value:
    """The result of the last of these nodes, from copies of them whose operands have one shape."""
    shape, copies = static_shape(b.result), dict[Value, Value]()
    slow = [n for n in nodes if n.kind in ("ADD", "MUL") and not n.x.shape == n.y.shape == shape]
    require(slow, "nothing is broadcast")
    for node in nodes:
        operands = [copies.get(value, value) for value in node.operands]
        if node in slow:
            operands = [v if v.shape == shape else b.BroadcastTo(v, shape) for v in operands]
        copies[node.output] = b.like(node, *operands)
    return copies[b.result]
