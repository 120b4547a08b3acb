"""Sizes that a model computes at run time although inference knows them."""

from functools import partial

from circle_rewrite.ir import Node, Value
from circle_rewrite.passes.cleanup.common import reshaped
from circle_rewrite.rewrite import SAME_SCALE, Builder, Pass, Rewriter, require
from circle_rewrite.rewrite.operators import Reshape

fold_shape = Pass(
    "fold_shape", "SHAPE, RANK and the arithmetic on them become constants where sizes are known."
)


@fold_shape.graph_step
def fold_known_sizes(rewriter: Rewriter) -> None:
    """shape(x)[i], and what is computed from it → a constant, if those sizes are fixed"""
    for node in reversed(list(rewriter.graph)):
        if node.graph and not node.has_effects and all(map(_is_known, node.outputs)):
            rewriter.rewrite(node, partial(_known_results, node=node))


def _is_known(value: Value) -> bool:
    elements = value.elements
    return elements is not None and all(isinstance(n, int) for n in elements.ravel().tolist())


def _known_results(b: Builder, node: Node) -> list[Value]:
    require(not all(value.is_constant for value in node.operands), "its operands are constants")
    return [b.constant(value.elements, value.dtype) for value in node.outputs]


@fold_shape.rule(Reshape.any("reshape"), quantized=SAME_SCALE)
def constant_reshape_target(b: Builder, reshape: Node) -> Value:
    """reshape(x, computed shape) → reshape(x, constant), with -1 for the one unknown size"""
    require(reshape.shape and reshape.shape.producer, "its shape is not computed")
    return reshaped(b, reshape.x)
