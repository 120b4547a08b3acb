"""Describes SLICE, STRIDED_SLICE, GATHER and the splits alike: as a range on each axis."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from circle_rewrite.ir import Dim, Node, Shape, Value, marked
from circle_rewrite.ir.dims import only_resizable
from circle_rewrite.ops import SLICES, SPLITS, NotInferable
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.ops.shapes import normalize_axis
from circle_rewrite.ops.slicing import slice_of_each_axis
from circle_rewrite.passes.shared.patterns import operators_named
from circle_rewrite.passes.shared.values import reshaped, static_size
from circle_rewrite.rewrite import Builder, known_shape, refuse, require
from circle_rewrite.rewrite.operators import Gather

AnySlice = operators_named(SLICES) | Gather
AnySplit = operators_named(SPLITS)

Span = range | None
"""The indices that are taken along one axis, in rising order. None is all of them."""

MOST_PARTS = 128
"""Each user of a split or concatenation looks at all its parts, so rules skip wider ones."""
_STRIDED_RANK_LIMIT = 4  # TFLite Micro's.


class Part(NamedTuple):
    source: Value
    spans: tuple[Span, ...]

    @property
    def shape(self) -> Shape:
        """With every axis of the source. The operator's result may differ by axes of size 1."""
        pairs = zip(known_shape(self.source), self.spans, strict=True)
        return tuple(size if span is None else len(span) for size, span in pairs)

    @property
    def cut_axes(self) -> list[int]:
        return [axis for axis, span in enumerate(self.spans) if span is not None]

    @property
    def is_unstrided(self) -> bool:
        return all(span is None or span.step == 1 for span in self.spans)

    def along(self, axis: int) -> range:
        span, size = self.spans[axis], known_shape(self.source)[axis]
        return _all_of(size) if span is None else span

    def with_span(self, axis: int, span: range) -> Part:
        normal = _normal(span, known_shape(self.source)[axis])
        return Part(self.source, (*self.spans[:axis], normal, *self.spans[axis + 1 :]))


def whole(value: Value) -> Part:
    return Part(value, (None,) * len(known_shape(value)))


def _all_of(size: Dim) -> range:
    if not isinstance(size, int):
        refuse("it cuts an axis whose size is only known at run time")
    return range(size)


def _normal(span: range, size: Dim) -> Span:
    require(span, "it takes nothing")
    require(span.step > 0 or len(span) == 1, "it reverses an axis")
    require(min(span[0], span[-1]) >= 0 and span[-1] < len(_all_of(size)), "it is out of range")
    return None if len(span) == size else range(span[0], span[-1] + 1, span.step if span[1:] else 1)


def parts_of(values: Sequence[Value]) -> list[Part]:
    """What results of slices and splits hold of one tensor. Refuses if there are several."""
    parts: dict[Value, Part] = {}
    for value in values:
        if value in parts:
            continue
        if (node := value.producer) and AnySplit.matches(node):
            require(len(node.outputs) <= max(MOST_PARTS, len(values)), "it has too many parts")
            parts.update(zip(node.outputs, _split_parts(node), strict=True))
        else:
            parts[value] = part_of(value)
        require(parts[value].source is parts[values[0]].source, "they have several sources")
    return [parts[value] for value in values]


def _split_parts(node: Node) -> list[Part]:
    (axis,) = named_axes(node)
    sizes = (1 if node.kind == "UNPACK" else static_size(each, axis) for each in node.outputs)
    bounds = pairwise(accumulate(sizes, initial=0))
    return [whole(node.x).with_span(axis, range(*each)) for each in bounds]


def part_of(value: Value) -> Part:
    """What a slice's result holds of its operand. Refuses if that is no regular part."""
    node = value.producer
    if not (node and AnySlice.matches(node)):
        refuse(f"{value.name!r} is not a slice")
    try:
        items = _gathered(node) if node.kind == "GATHER" else enumerate(slice_of_each_axis(node))
    except NotInferable:
        refuse("its bounds are only known at run time")
    part = whole(node.x)
    for axis, item in items:
        if item not in (slice(None, None, 1), slice(0, None, 1)):
            indices = _all_of(known_shape(node.x)[axis])[item]
            part = part.with_span(axis, indices)
    return part


def _gathered(node: Node) -> list[tuple[int, slice]]:
    shape, indices = known_shape(node.x), node.indices.array
    if node.batch_dims or indices is None or indices.ndim > 1 or not indices.size:
        raise NotInferable
    axis, first = normalize_axis(node.axis, len(shape)), int(indices.flat[0])
    is_run = np.array_equal(indices.ravel(), np.arange(first, first + indices.size))
    fits = first >= 0 and first + indices.size <= len(_all_of(shape[axis]))
    require(is_run and fits, "its indices are not one run")
    return [(axis, slice(first, first + indices.size))]


def are_neighbours(spans: Sequence[range]) -> bool:
    """Whether they make one run without gaps, in this order."""
    meet = all(left.stop == right.start for left, right in pairwise(spans))
    return meet and all(span.step == 1 for span in spans)


def dropped_axes(full: Shape, shape: Shape) -> list[int] | None:
    """The axes of size 1 to drop from `full` to get `shape`, if there are such."""
    dropped, position = [], 0
    for axis, size in enumerate(full):
        if position < len(shape) and shape[position] == size:
            position += 1
        elif size == 1:
            dropped.append(axis)
        else:
            return None
    return dropped if position == len(shape) else None


def take(b: Builder, part: Part, shape: Shape) -> Value:
    """The part in this shape, by one operator at most."""
    source, spans = part
    if not part.cut_axes:
        return reshaped(b, source, shape)
    if part.shape == shape and part.is_unstrided and not only_resizable(shape):
        begin = [span.start if span else 0 for span in spans]
        return b.Slice(source, begin, marked(shape))
    dropped = dropped_axes(part.shape, shape)
    if dropped is None:
        refuse("one slice cannot give that shape")
    require(len(spans) <= _STRIDED_RANK_LIMIT, "STRIDED_SLICE is not relied on above rank 4")
    items: list[Any] = [span or slice(None) for span in spans]
    for axis in dropped:
        items[axis] = items[axis].start or 0
    return b.subscript(source, items)


def join_axis(join: Node) -> int:
    """The axis of a CONCATENATION or PACK, counted in its result."""
    return normalize_axis(join.axis, len(known_shape(join.output)))
