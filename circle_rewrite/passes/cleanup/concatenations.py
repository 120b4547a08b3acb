"""Merges nested CONCATENATIONs, and removes those that rejoin the slices of one tensor."""

import numpy as np

from circle_rewrite.ir import Node, Value, quantized_alike
from circle_rewrite.passes.shared.parts import are_neighbours, join_axis, parts_of, take
from circle_rewrite.passes.shared.patterns import AnyJoin
from circle_rewrite.passes.shared.values import DELEGATED_TYPES, is_tiny, sole_user
from circle_rewrite.rewrite import ANY, SAME_SCALE, Builder, Pass, known_shape, refuse, require
from circle_rewrite.rewrite.operators import Concatenation, Reshape
from circle_rewrite.targets.checks.micro_kernels import MOST_CONCATENATED
from circle_rewrite.targets.costs.xnnpack import MOST_JOINED

fuse_concatenations = Pass(
    "fuse_concatenations",
    "Nested concatenations become one, and concatenated neighbouring slices become one slice.",
)


_concatenation = Concatenation(..., axis=ANY).node("join")
_join = AnyJoin(..., axis=ANY).node("join")


@fuse_concatenations.rule(_concatenation, quantized=SAME_SCALE)
def flatten_concatenations(b: Builder, join: Node) -> Value:
    """concat(concat(x, y), z) → concat(x, y, z), up to as many operands as kernels take"""
    axis, operands, count = join_axis(join), [], len(join.values)
    for value in join.values:
        inner = value.producer
        is_nested = inner and sole_user(value) and _is_plain_concatenation(inner, axis)
        if inner and is_nested and count + len(inner.values) - 1 <= _operand_limit(join, inner):
            operands += inner.values
            count += len(inner.values) - 1
        else:
            operands.append(value)
    require(operands != join.values, "it holds no concatenation along its axis that would fit")
    return b.like(join, *operands)


def _is_plain_concatenation(node: Node, axis: int) -> bool:
    if not Concatenation.matches(node) or node.activation or node.output.shape is None:
        return False
    return join_axis(node) == axis and quantized_alike(node.output, *node.values)


def _operand_limit(outer: Node, inner: Node) -> int:
    fit = all(len(node.values) <= MOST_JOINED for node in (outer, inner))
    is_delegated = fit and outer.output.dtype in DELEGATED_TYPES
    return MOST_JOINED if is_delegated else MOST_CONCATENATED


@fuse_concatenations.rule(_concatenation, quantized=SAME_SCALE)
def drop_empty_operands(b: Builder, join: Node) -> Value:
    """concat(x, empty, y) → concat(x, y)"""
    axis = join_axis(join)
    operands = [value for value in join.values if known_shape(value)[axis] != 0]
    require(0 < len(operands) < len(join.values), "no operand is empty")
    return b.like(join, *operands) if operands[1:] else operands[0]


@fuse_concatenations.rule(_join, quantized=SAME_SCALE)
def join_neighbouring_parts(b: Builder, join: Node) -> Value:
    """concat(x[a:b], x[b:c]) → x[a:c], or x. Likewise for the parts of a split, and for pack."""
    require(len(join.values) > 1, "it has one operand")
    first, *_ = parts = parts_of(join.values)
    require(quantized_alike(first.source, b.result), "they were quantized differently")
    differing = [a for a, span in enumerate(first.spans) if any(p.spans[a] != span for p in parts)]
    require(len(differing) == 1, "the parts do not differ along exactly one axis")
    (axis,) = differing
    spans = [part.along(axis) for part in parts]
    require(are_neighbours(spans), "the parts are not neighbours in order")
    joined = first.with_span(axis, range(spans[0].start, spans[-1].stop))
    # The elements keep their order only if the axes before the cut and the join are the same.
    shape = known_shape(b.result)
    outer = [size for size in shape[: join_axis(join)] if size != 1]
    in_order = outer == [size for size in joined.shape[:axis] if size != 1]
    require(in_order, "it joins them along another axis than they were cut")
    return take(b, joined, shape)


@fuse_concatenations.rule(_concatenation, quantized=SAME_SCALE)
def concatenation_to_pack(b: Builder, join: Node) -> Value:
    """concat(expand_dims(x), expand_dims(y)) → pack(x, y), where XNNPACK does not run either"""
    require(join.output.dtype not in DELEGATED_TYPES, "XNNPACK does not run PACK")
    axis, shape = join_axis(join), known_shape(b.result)
    each = shape[:axis] + shape[axis + 1 :]
    operands, saved = [], 0
    for value in join.values:
        inner = value.producer
        if value.array is not None and is_tiny(value):
            require(value.array.shape[axis] <= MOST_CONCATENATED, "a constant is long")
            rows = np.moveaxis(value.array, axis, 0)
            operands += [b.constant(row, value.dtype, value.quantization) for row in rows]
        else:
            if not (inner and Reshape.matches(inner) and inner.x.shape == each):
                refuse("an operand has no new axis there")
            require(quantized_alike(inner.x, value), "it requantizes")
            operands.append(inner.x)
            saved += sole_user(value) is join
    require(saved, "no reshape would go")
    return b.Pack(*operands, axis=axis)
