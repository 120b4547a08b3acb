"""Ways of moving data that a target lacks, in terms of plainer ones."""

import math

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Value
from circle_rewrite.ops import constant
from circle_rewrite.ops.slicing import known_subscript
from circle_rewrite.passes.lowering import (
    ANY_PURE,
    decompose_operators,
    lowering,
    makers,
    moved_alike,
)
from circle_rewrite.passes.shared.channels import concatenated
from circle_rewrite.rewrite import (
    ANY,
    ANY_SCALE,
    SAME_SCALE,
    Builder,
    Const,
    Var,
    is_identity,
    known_shape,
    permutation,
    require,
    static_shape,
)
from circle_rewrite.rewrite import operators as op
from circle_rewrite.support.limits import is_absurdly_empty
from circle_rewrite.targets.checks.micro_kernels import MOST_CONCATENATED

_TakesAnyIntegers = (
    op.Cast | op.Equal | op.NotEqual | op.Less | op.LessEqual | op.Greater | op.GreaterEqual
)
_TakesShape = op.Fill | op.BroadcastTo | op.Transpose | op.Pad | op.PadV2 | op.StridedSlice

x = Var("x")


@decompose_operators.rule(ANY_PURE.any("node"), quantized=ANY_SCALE)
def narrow_indices(b: Builder, node: Node) -> Value | list[Value]:
    """op(int64 indices) → op(int32 indices), for constants, casts and ARG_MAX results

    Casts and comparisons count too, and the indices may have been reshaped or sliced on the way.
    """
    takes_any = node.op in _TakesAnyIntegers.ops
    wide = {
        position: value
        for position, value in enumerate(node.inputs)
        if value and value.dtype is DType.INT64
        if takes_any or position in node.op.index_positions
    }
    require(wide, "it has no int64 indices")
    sources = (maker for value in wide.values() for maker in makers(value))
    require(any(map(b.unsupported_reason, (node, *sources))), "there is no target that lacks it")
    narrow = {position: narrowed(b, value) for position, value in wide.items()}
    return b.like(node, *(narrow.get(i, value) for i, value in enumerate(node.inputs)))


def narrowed(b: Builder, value: Value) -> Value:
    if (numbers := constant(value)) is not None:
        require(np.array_equal(numbers.astype(np.int32), numbers), "an index exceeds 32 bits")
        return b.constant(numbers, DType.INT32)
    require(found := makers(value), "it may exceed 32 bits")
    *moves, source = found
    if source.kind == "CAST" and source.x.dtype is DType.INT32:
        narrow = source.x
    else:
        is_bool = source.kind == "CAST" and source.x.dtype is DType.BOOL
        require(is_bool or source.kind in ("ARG_MAX", "ARG_MIN", "SHAPE"), "it may exceed 32 bits")
        axes = [narrowed(b, v) if v.dtype is DType.INT64 else v for v in source.operands[1:]]
        narrow = b.emit(source.op, source.x, *axes, dtype=DType.INT32)
    return moved_alike(b, narrow, moves)


@lowering(ANY_PURE.any("node"), quantized=ANY_SCALE)
def store_empty_result(b: Builder, node: Node) -> list[Array]:
    """An operator whose results have no elements → empty constants"""
    shapes = [static_shape(value) for value in node.outputs]
    require(all(0 in shape for shape in shapes), "its result has elements")
    require(not any(map(is_absurdly_empty, shapes)), "no constant can have such a shape")
    return [np.empty(shape) for shape in shapes]


@lowering(_TakesShape.any("node"), quantized=SAME_SCALE)
def pass_scalar_on(b: Builder, node: Node) -> Value:
    """fill([], x), or a broadcast, transpose, pad or slice of a scalar x to a scalar → x"""
    require(node.data[0].shape == node.output.shape == (), "it does not move one scalar")
    return node.data[0]


@lowering((op.Squeeze | op.ExpandDims).any("node"), quantized=SAME_SCALE)
def reshape_instead(b: Builder, node: Node) -> Value:
    """squeeze(x), expand_dims(x) → reshape(x)"""
    return b.reshape(node.x, known_shape(node.output))


@lowering(op.Transpose(x, Const("perm")), quantized=SAME_SCALE)
def drop_idle_transpose(b: Builder, x: Value, perm: Array) -> Value:
    """transpose(x, [0, 1, ...]) → x"""
    require(is_identity(perm), "it moves an axis")
    return x


@lowering((op.Maximum | op.Minimum).any("node"), quantized=SAME_SCALE)
def broadcast_along_one_axis(b: Builder, node: Node) -> Value:
    """max(x[..., w, c], y[..., 1, 1]) → the same with the last two axes merged"""
    shapes = [(1, 1, *static_shape(value)) for value in node.operands]
    require(min(shape[-2:] for shape in shapes) == (1, 1), "no operand is a column")
    require(2 < len(result := static_shape(b.result)) <= 4, "it is not of rank 3 or 4")
    merged = [(*shape[2:-2], 1, shape[-2] * shape[-1]) for shape in shapes]
    return b.reshape(b.like(node, *map(b.reshape, node.operands, merged)), result)


@lowering(op.Transpose(x, Const("perm")), quantized=SAME_SCALE)
def count_axes_forward(b: Builder, x: Value, perm: Array) -> Value:
    """transpose(x, [-1, 0]) → transpose(x, [1, 0])"""
    require((perm < 0).any(), "no axis is negative")
    return b.Transpose(x, permutation(perm))


@lowering(op.Tile(x, Const("multiples")), quantized=SAME_SCALE)
def tile_by_broadcast(b: Builder, x: Value, multiples: Array) -> Value:
    """tile(x, n) → reshape(broadcast_to([outer, 1, inner] → [outer, n, inner])), for each axis"""
    shape = list(static_shape(x))
    for axis, count in reversed(list(enumerate(multiples.tolist()))):
        if count != 1:
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
            x = b.BroadcastTo(b.reshape(x, (outer, 1, inner)), (outer, count, inner))
            shape[axis] *= count
    return b.reshape(x, shape)


@lowering(op.StridedSlice.any("node"), quantized=SAME_SCALE)
def spell_out_subscript(b: Builder, node: Node) -> Value:
    """x[..., None, a:b] → reshape(x[:, :, a:b]), with plain bounds for each axis"""
    options = node.ellipsis_mask or node.new_axis_mask or node.offset
    is_plain = node.begin.shape == (node.x.rank,) and not options
    require(not is_plain, "its subscript is already plain")
    items = [item for item in known_subscript(node) if item is not None]
    sliced = b.subscript(node.x, items)
    return b.reshape(sliced, known_shape(node.output)) if node.new_axis_mask else sliced


@lowering(op.Concatenation(..., axis=ANY).node("join"), quantized=SAME_SCALE)
def concatenate_in_groups(b: Builder, join: Node) -> Value:
    """A concatenation of more than ten → a tree of concatenations of at most ten"""
    require(len(join.operands) > MOST_CONCATENATED, "it has few operands")
    return concatenated(b, join.operands, join.axis)


@lowering(op.SpaceToBatchNd(x, Var("block"), Const("paddings")), quantized=SAME_SCALE)
def pad_before_batching(b: Builder, x: Value, block: Value, paddings: Array) -> Value:
    """space_to_batch(x, paddings) → space_to_batch(pad(x, paddings))"""
    require(paddings.any(), "it does not pad")
    unpadded = len(known_shape(x)) - 1 - len(paddings)
    padded = b.Pad(x, np.pad(paddings, ((1, unpadded), (0, 0))))
    return b.SpaceToBatchNd(padded, block, np.zeros_like(paddings))
