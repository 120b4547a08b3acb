"""Lets a slice of a slice, CONCATENATION, PACK or pad read that operator's input."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, islice

from circle_rewrite.ir import Node, Value
from circle_rewrite.passes.shared.parts import (
    MOST_PARTS,
    AnySlice,
    Part,
    dropped_axes,
    join_axis,
    part_of,
    parts_of,
    take,
    whole,
)
from circle_rewrite.passes.shared.patterns import AnyJoin, AnyPad
from circle_rewrite.passes.shared.values import pad_amounts, static_size
from circle_rewrite.rewrite import (
    ANY,
    SAME_SCALE,
    Builder,
    Pass,
    Pattern,
    Var,
    known_shape,
    refuse,
    require,
)
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.operators import MirrorPad, Reshape, Split, SplitV, Unpack
from circle_rewrite.rewrite.patterns import NodePattern

fuse_slices = Pass(
    "fuse_slices", "A slice of a slice, a concatenation or a pad reads their input directly."
)

_MOST_USERS = 16


class _Narrow(NodePattern):
    """Does not match a node with very many operands, which each of its slices would go through."""

    def match_node(self, node: Node, state: Match) -> Iterator[Match]:
        if len(node.inputs) <= MOST_PARTS:
            yield from super().match_node(node, state)


x = Var("x")
_join = AnyJoin(..., axis=ANY).kept().node("join")
_narrow_join = _Narrow(AnyJoin.ops, (), True, {"axis": ANY}, "join")


def _slice(operand: Pattern) -> NodePattern:
    return AnySlice(operand, ..., options=ANY)


@fuse_slices.rule(_slice(_slice(x).kept().named("inner")), quantized=SAME_SCALE)
def merge_slices(b: Builder, inner: Value) -> Value:
    """x[a][b] → x[a, then b], if nothing but slices needs x[a]"""
    users = [user for user, _ in islice(inner.uses, _MOST_USERS)]
    only_sliced = len(users) == len(inner.uses) and all(map(AnySlice.matches, users))
    require(only_sliced and not inner.is_output, "the first slice would stay")
    part, outer = part_of(inner), part_of(b.result)
    dropped = dropped_axes(part.shape, known_shape(inner))
    if dropped is None:
        refuse("the first slice adds axes")
    axes = [axis for axis in range(len(part.spans)) if axis not in dropped]
    for axis, span in zip(axes, outer.spans, strict=True):
        if span:
            part = part.with_span(axis, part.along(axis)[span.start : span.stop : span.step])
    return take(b, part, known_shape(b.result))


@fuse_slices.rule(Reshape(_slice(x).node("inner"), ...), quantized=SAME_SCALE)
def reshape_into_slice(b: Builder, inner: Node) -> Value:
    """reshape(x[a]) → x[a], if a slice can keep or drop the same axes of size 1"""
    part, shape = part_of(inner.output), known_shape(b.result)
    require(part.cut_axes, "it takes everything")
    return take(b, part, shape)


@fuse_slices.rule(_slice(_narrow_join.kept()), quantized=SAME_SCALE)
def slice_of_join(b: Builder, join: Node) -> Value:
    """concat(x, y)[a] → x, or a slice of x, if it lies within x. Likewise for pack."""
    return take(b, _within_operand(join, part_of(b.result)), known_shape(b.result))


@fuse_slices.rule(_slice(_narrow_join), quantized=SAME_SCALE)
def slice_drops_operands(b: Builder, join: Node) -> Value:
    """concat(x, y, z)[a] → concat(x, y), if that is what it takes"""
    part, axis, starts = part_of(b.result), join_axis(join), _starts(join)
    span = part.along(axis)
    is_aligned = span.step == 1 and span.start in starts and span.stop in starts
    require(part.cut_axes == [axis] and is_aligned, "it cuts through an operand")
    require(part.shape == b.result.shape, "it drops an axis")
    return b.like(join, *join.values[starts.index(span.start) : starts.index(span.stop)])


@fuse_slices.rule(
    Split(Var("axis"), _join) | (SplitV | Unpack)(_join, ..., options=ANY),
    quantized=SAME_SCALE,
)
def split_of_join(b: Builder, join: Node) -> list[Value]:
    """split(concat(x, y)) → x, y, if it cuts where they were joined. Likewise for unpack."""
    results = b.root.outputs
    require(len(results) == len(join.values), "it cuts elsewhere")
    require(parts_of(results)[0].cut_axes == [join_axis(join)], "it cuts along another axis")
    pairs = list(zip(results, join.values, strict=True))
    require(all(known_shape(old) == new.shape for old, new in pairs), "it cuts elsewhere")
    require(sum(old.is_output for old in results) < 2, "each output would need an operator")
    return list(join.values)


def _starts(join: Node) -> list[int]:
    """Where each operand starts in the result, and where the last one ends."""
    if join.kind == "PACK":
        return list(range(len(join.values) + 1))
    axis = join_axis(join)
    return [0, *accumulate(static_size(value, axis) for value in join.values)]


def _within_operand(join: Node, part: Part) -> Part:
    axis, starts = join_axis(join), _starts(join)
    span = part.along(axis)
    index = bisect_right(starts, span[0]) - 1
    require(span[-1] < starts[index + 1], "it takes from several operands")
    operand, start = join.values[index], starts[index]
    if join.kind == "PACK":
        return Part(operand, part.spans[:axis] + part.spans[axis + 1 :])
    shifted = range(span.start - start, span.stop - start, span.step)
    return Part(operand, part.spans).with_span(axis, shifted)


@fuse_slices.rule(
    _slice((AnyPad | MirrorPad)(x, ..., options=ANY).kept().node("pad")), quantized=SAME_SCALE
)
def slice_of_pad(b: Builder, pad: Node, x: Value) -> Value:
    """pad(x)[a] → x, or a slice of x, if it takes none of the padding"""
    part = part_of(b.result)
    inner = Part(x, part.spans)
    for axis, (before, after) in enumerate(pad_amounts(pad).tolist()):
        if before or after:
            span = part.along(axis)
            shifted = range(span.start - before, span.stop - before, span.step)
            inside = whole(x).along(axis)
            require(shifted[0] in inside and shifted[-1] in inside, "it takes some of the padding")
            inner = inner.with_span(axis, shifted)
    return take(b, inner, known_shape(b.result))
