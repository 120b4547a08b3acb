"""Removes an operator that computes what an earlier one already has."""

from collections.abc import Hashable
from functools import partial

from circle_rewrite.ir import Node, Value, is_static
from circle_rewrite.passes.shared.patterns import AnyReshape
from circle_rewrite.rewrite import Builder, Pass, Rewriter, require
from circle_rewrite.rewrite.builder import SMALL_CONSTANT_BYTES

common_subexpression_elimination = Pass(
    "common_subexpression_elimination", "Equal operators on equal operands are computed once."
)


@common_subexpression_elimination.graph_step
def merge_equal_nodes(rewriter: Rewriter) -> None:
    """op(x, y) where op(x, y), or a commutative op(y, x), is already computed → that result"""
    seen: dict[Hashable, Node] = {}
    only_readers: dict[Value | None, Node] = {}
    for node in rewriter.graph:
        if node.has_effects or node.intermediates:
            continue
        # A value's only reader cannot be a duplicate, until a merge gives the value more readers.
        if own := next((v for v in node.inputs if v and len(v.uses) == 1 and not v.buffer), None):
            only_readers[own] = node
            continue
        for value in node.inputs:
            if earlier := only_readers.pop(value, None):
                seen.setdefault(_computation(earlier), earlier)
        first = seen.setdefault(_computation(node), node)
        if first is not node and first.graph:
            for old, new in zip(node.outputs, first.outputs, strict=True):
                # Inference gave each its own symbols for sizes that it could not tell.
                if old.shape != new.shape and old.rank == new.rank:
                    old.shape, rewriter.shapes_sharpened = new.shape, True
            rewriter.rewrite(node, partial(_results_of, first=first))


def _results_of(b: Builder, first: Node) -> list[Value]:
    pairs = list(zip(b.root.outputs, first.outputs, strict=True))
    copies = sum(old.is_output and new.is_output for old, new in pairs)
    # Two outputs cannot be one tensor, and the copy between them has to be worth it.
    require(copies <= (not first.op.moves_data), "both results are outputs of the graph")
    return list(first.outputs)


def _computation(node: Node) -> Hashable:
    results = tuple((value.dtype, value.quantization) for value in node.outputs)
    if AnyReshape.matches(node) and is_static(node.output.shape):
        return _operand(node.x), node.output.shape, results
    operands = tuple(map(_operand, node.inputs))
    # Quantized kernels treat their two operands differently, down to the rounding.
    is_symmetric = node.op.commutative and not any(v.quantization for v in node.operands)
    options = frozenset(node.options.items())
    return node.op, frozenset(operands) if is_symmetric else operands, options, results


def _operand(value: Value | None) -> Hashable:
    if not (value and value.is_constant and value.buffer) or value.sparsity:
        return value
    buffer = value.buffer
    contents = bytes(buffer) if buffer.size <= SMALL_CONSTANT_BYTES else buffer
    return value.dtype, value.shape, value.quantization, contents
