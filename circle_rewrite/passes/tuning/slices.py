"""Slices and splits in the forms that copy the longest runs. The kernels copy row by row."""

import math

from circle_rewrite.ir import Node, Shape, Value
from circle_rewrite.passes.shared.parts import AnySplit, Part, part_of, parts_of
from circle_rewrite.passes.shared.values import reshaped
from circle_rewrite.passes.tuning import tuning
from circle_rewrite.rewrite import Builder, known_shape, require, static_shape
from circle_rewrite.rewrite.operators import Slice, StridedSlice


def _long_rows(b: Builder, part: Part, shape: Shape, merges: bool) -> Value:
    require(part.cut_axes and part.is_unstrided, "it is no plain slice")
    spans = [span or slice(None) for span in part.spans]
    if not merges:
        return reshaped(b, b.subscript(part.source, spans), shape)
    sizes, axis = static_shape(part.source), part.cut_axes[-1]
    run, span = math.prod(sizes[axis + 1 :]), part.along(axis)
    merged = reshaped(b, part.source, (*sizes[:axis], sizes[axis] * run))
    spans[axis:] = [range(span.start * run, span.stop * run)]
    return reshaped(b, b.subscript(merged, spans), shape)


@tuning((Slice | StridedSlice).any("node"), merges=(False, True))
def slice_long_rows(b: Builder, node: Node, merges: bool) -> Value:
    """x[a:b] → a STRIDED_SLICE, with the axes after the cut merged into it if that pays"""
    return _long_rows(b, part_of(node.output), known_shape(b.result), merges)


@tuning(AnySplit.any("node"), merges=(False, True))
def split_by_slices(b: Builder, node: Node, merges: bool) -> list[Value]:
    """split(x) → a STRIDED_SLICE for each part"""
    pairs = zip(parts_of(node.outputs), node.outputs, strict=True)
    return [_long_rows(b, part, known_shape(value), merges) for part, value in pairs]
