"""Merges RESHAPEs, and turns operators that move no element into a RESHAPE or nothing."""

import numpy as np

from circle_rewrite.ir import Array, Node, Value, product
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.ops.shapes import normalize_axis
from circle_rewrite.ops.slicing import subscript
from circle_rewrite.passes.shared.patterns import AnyPad, AnyReduction, AnyReshape
from circle_rewrite.passes.shared.values import reshaped
from circle_rewrite.rewrite import (
    ANY,
    SAME_SCALE,
    Builder,
    Const,
    Pass,
    Var,
    known_shape,
    permutation,
    require,
)
from circle_rewrite.rewrite import operators as op
from circle_rewrite.rewrite.rules import Keeps

remove_redundant_reshape = Pass("remove_redundant_reshape", "Reshapes in a row become one.")
remove_unnecessary_reshape = Pass(
    "remove_unnecessary_reshape", "A RESHAPE to the shape that its input already has is removed."
)
remove_unnecessary_slice = Pass("remove_unnecessary_slice", "A SLICE of everything is removed.")
remove_unnecessary_split = Pass("remove_unnecessary_split", "A split into one part is removed.")
remove_unnecessary_strided_slice = Pass(
    "remove_unnecessary_strided_slice", "A STRIDED_SLICE of everything is removed."
)
substitute_expand_dims_to_reshape = Pass(
    "substitute_expand_dims_to_reshape", "EXPAND_DIMS becomes RESHAPE."
)
substitute_pack_to_reshape = Pass(
    "substitute_pack_to_reshape", "PACK of one tensor becomes RESHAPE."
)
substitute_squeeze_to_reshape = Pass("substitute_squeeze_to_reshape", "SQUEEZE becomes RESHAPE.")
substitute_strided_slice_to_reshape = Pass(
    "substitute_strided_slice_to_reshape",
    "A STRIDED_SLICE that only adds or drops axes becomes RESHAPE.",
)
substitute_transpose_to_reshape = Pass(
    "substitute_transpose_to_reshape", "A TRANSPOSE that only moves axes of size 1 becomes RESHAPE."
)
substitute_copy_to_reshape = Pass(
    "substitute_copy_to_reshape",
    "Any other operator that leaves its elements as they are is removed, or becomes RESHAPE.",
)

x = Var("x")

_Resize = op.ResizeBilinear | op.ResizeNearestNeighbor
_Enlarging = AnyPad | op.MirrorPad | op.Tile | op.BroadcastTo


@remove_unnecessary_reshape.rule(op.Reshape(x, ...), quantized=SAME_SCALE)
@remove_unnecessary_slice.rule(op.Slice(x, ...), quantized=SAME_SCALE)
@remove_unnecessary_split.rule(op.Split(Var("axis"), x) | op.SplitV(x, ...), quantized=SAME_SCALE)
@substitute_copy_to_reshape.rule(
    (op.MaxPool2D | op.AveragePool2D)(x, filter_height=1, filter_width=1, options=ANY)
    | _Resize(x, ..., align_corners=ANY)
    | _Resize(x, ..., half_pixel_centers=True),
    quantized=SAME_SCALE,
)
def same_shape(b: Builder, x: Value) -> list[Value]:
    """reshape(x), slice(x), split(x), resize(x) or a pool of one pixel → x, if the shape stays"""
    require(len(b.root.outputs) == 1, "it has several results")
    require(known_shape(x) == b.result.shape, "it changes the shape")
    return [x]


@remove_redundant_reshape.rule(
    AnyReshape(AnyReshape(x, ..., options=ANY).kept(), ..., options=ANY).node("outer"),
    quantized=SAME_SCALE,
)
def merge_reshapes(b: Builder, outer: Node, x: Value) -> Value:
    """reshape(reshape(x)) → reshape(x), or x"""
    if outer.kind != "RESHAPE" or not outer.shape or outer.shape.is_constant:
        return reshaped(b, x)
    result = b.like(outer, x)
    result.shape = b.result.shape
    return result


@substitute_expand_dims_to_reshape.rule(op.ExpandDims(x, ...), quantized=SAME_SCALE)
@substitute_pack_to_reshape.rule(op.Pack(x, axis=ANY), quantized=SAME_SCALE)
@substitute_squeeze_to_reshape.rule(op.Squeeze(x, options=ANY), quantized=SAME_SCALE)
@substitute_copy_to_reshape.rule(
    op.Concatenation(x, axis=ANY) | (op.SpaceToDepth | op.DepthToSpace)(x, block_size=1),
    quantized=SAME_SCALE,
)
def always_a_reshape(b: Builder, x: Value) -> Value:
    """squeeze(x), expand_dims(x), pack(x) or concat(x) → reshape(x)"""
    return reshaped(b, x)


@substitute_copy_to_reshape.rule(
    (AnyReduction | _Enlarging | op.Unpack)(x, ..., options=ANY), quantized=SAME_SCALE
)
def same_count(b: Builder, x: Value) -> Value:
    """A reduction, pad, tile, broadcast or unpack that keeps the element count → reshape(x)"""
    require(len(b.root.outputs) == 1, "it has several results")
    require(not (x.quantization and b.root.kind == "REDUCE_PROD"), "its quantized kernel rounds")
    _require_same_count(b, x)
    if x.dtype.is_float and b.root.kind in ("MEAN", "SUM"):
        b.keeps(Keeps.NUMBERS)  # A sum starts from +0, so it never gives -0.
    return reshaped(b, x)


@remove_unnecessary_strided_slice.rule(op.StridedSlice(x, ..., options=ANY), quantized=SAME_SCALE)
def whole_strided_slice(b: Builder, x: Value) -> Value:
    """x[:] → x"""
    require(known_shape(x) == b.result.shape, "it changes the shape")
    return strided_slice_as_reshape(b, x)


@substitute_strided_slice_to_reshape.rule(
    op.StridedSlice(x, ..., options=ANY), quantized=SAME_SCALE
)
def strided_slice_as_reshape(b: Builder, x: Value) -> Value:
    """x[0, :, None] → reshape(x), if it takes every element in order"""
    _require_same_count(b, x)
    parts = [item for item in subscript(b.root) if item is not None]
    for part, size in zip(parts, known_shape(x), strict=True):
        require(size == 1 or (isinstance(part, slice) and part.step == 1), "it reverses an axis")
    return reshaped(b, x)


@substitute_transpose_to_reshape.rule(op.Transpose(x, Const("perm")), quantized=SAME_SCALE)
def transpose_as_reshape(b: Builder, x: Value, perm: Array) -> Value:
    """transpose(x) → reshape(x), if only axes of size 1 change places"""
    moved = [axis for axis in permutation(perm) if known_shape(x)[axis] != 1]
    require(moved == sorted(moved), "it reorders elements")
    return reshaped(b, x)


@substitute_copy_to_reshape.rule(
    op.Gather(x, Const("indices"), axis=Var("axis")), quantized=SAME_SCALE
)
def gather_as_reshape(b: Builder, x: Value, indices: Array, axis: int) -> Value:
    """gather(x, [0, 1, ..., n - 1]) → reshape(x)"""
    shape = known_shape(x)
    is_whole = shape[normalize_axis(axis, len(shape))] == indices.size
    require(is_whole and (indices.ravel() == np.arange(indices.size)).all(), "it picks elements")
    return reshaped(b, x)


@substitute_copy_to_reshape.rule(op.ReverseV2(x, ...), quantized=SAME_SCALE)
def reverse_of_single_elements(b: Builder, x: Value) -> Value:
    """reverse(x) → x, along axes of size 1"""
    require(all(known_shape(x)[axis] == 1 for axis in named_axes(b.root)), "it reorders elements")
    return x


@substitute_copy_to_reshape.rule(
    op.ReverseV2(op.ReverseV2(x, ...).kept().node("inner"), ...), quantized=SAME_SCALE
)
def reverse_twice(b: Builder, x: Value, inner: Node) -> Value:
    """reverse(reverse(x)) → x, along the same axes"""
    require(named_axes(inner) == named_axes(b.root), "they reverse different axes")
    return x


def _require_same_count(b: Builder, x: Value) -> None:
    count = product(known_shape(x))
    require(count != 0 and count == product(known_shape(b.result)), "it changes the element count")
