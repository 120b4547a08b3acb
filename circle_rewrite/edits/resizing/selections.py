"""Operators that state positions along an axis: slices, gathers and splits.

Converters write "the last step" and "step 9" alike, so a position is taken for what it says only
where it is the very first, or is counted from the end.
"""

from typing import Any

import numpy as np

from circle_rewrite.edits.resizing.factors import Axis
from circle_rewrite.edits.resizing.tracker import Changes, Tracker, shown
from circle_rewrite.ir import Node, hint
from circle_rewrite.ops.axes import named_axes
from circle_rewrite.ops.shapes import entries, expect, known_elements, shape_of
from circle_rewrite.ops.slicing import UNKNOWN, known_subscript, strided_slice_arguments, subscript

_SHORTEST_SEQUENCE = 8
"""From this length on, [1:] is all but the first element. Below it, it may be the last few."""


def slice_(tracker: Tracker, node: Node) -> Changes:
    was, now = _as_subscript(tracker.former[node]), _as_subscript(node)
    begin, size = entries(node.begin), entries(node.size)
    changes = _followed(tracker, node, was, now, shown(node, "begin", "size"))
    for axis, part in changes.items():
        start, stop, length = part.start or 0, part.stop or 0, tracker.axes(node.x)[axis].new
        begin[axis] = first = start + length if start < 0 else start
        is_open = stop == 0 and not isinstance(length, int)
        size[axis] = -1 if is_open else (stop + length if stop <= 0 else stop) - first
    return {"begin": begin, "size": size} if changes else {}


def _as_subscript(node: Node) -> list[Any]:
    return [
        slice(begin, None if size == -1 else begin + size, 1)
        if isinstance(begin, int) and isinstance(size, int)
        else UNKNOWN
        for begin, size in zip(entries(node.begin), entries(node.size), strict=True)
    ]


def strided_slice(tracker: Tracker, node: Node) -> Changes:
    was, now = subscript(tracker.former[node]), subscript(node)
    if not (changes := _followed(tracker, node, was, now, shown(node, "begin", "end"))):
        return {}
    items = [changes.get(place, item) for place, item in enumerate(known_subscript(node))]
    return strided_slice_arguments(items)


def _followed(
    tracker: Tracker, node: Node, was: list[Any], now: list[Any], what: str
) -> dict[int, Any]:
    """The items of a subscript that have to change, in a form that holds at any size."""
    places = [place for place, item in enumerate(now) if item is not None]
    changes = {}
    for axis in tracker.stale_axes(node.x):
        place, sizes = places[axis], tracker.axes(node.x)[axis]
        item, length = now[place], sizes.old
        bounds = (item.start, item.stop, item.step) if isinstance(item, slice) else (item,)
        if item != was[place] or UNKNOWN in bounds or not isinstance(length, int):
            continue  # The model computes these bounds itself.
        if _holds_at_any_size(item, length):
            continue
        result_axis = sum(each is None or isinstance(each, slice) for each in now[:place])
        if isinstance(item, int) or not _keeps_margins(tracker, node, item, sizes, result_axis):
            doubt = f"{what} may count from the start or the end of a former size of {length}"
            tracker.require_follows(node, doubt)
        if (followed := _from_nearer_end(item, length)) != item:
            changes[place] = followed
    return changes


def _holds_at_any_size(item: Any, length: int) -> bool:
    if isinstance(item, int):
        return item < 0 or (item == 0 and length > 1)
    start, stop = (item.start, item.stop) if item.step > 0 else (item.stop, item.start)
    if item.step > 0 and not start and stop == 1:
        return length > 3  # Below that, one element is also the first half.
    return 2 * (start or 0) < length and (stop is None or stop < 0)


def _keeps_margins(tracker: Tracker, node: Node, part: slice, sizes: Axis, axis: int) -> bool:
    """Whether the graph shows that the slice is all of an axis but for fixed margins."""
    length, former = hint(sizes.old), tracker.former[node]
    if part.step == 1 and former.x.shape == former.output.shape:
        return False  # A slice that cuts nothing is there for other sizes.
    if length == 1 or part.step < 0:
        return length > 1 and range(length)[part] == range(length)[::-1]
    start, stop, _ = part.indices(length)
    margin, growth = length - stop, sizes.new - length
    if margin == 0 and start < min(part.step, length - part.step + 1):
        return True
    if 2 * max(start, margin) >= length or part.step > 1:
        return False
    if (start, margin) == (1, 0) and length >= _SHORTEST_SEQUENCE:
        return True
    producer = node.x.producer
    if producer and producer.kind == "TRANSPOSE_CONV" and axis in (1, 2):
        window = hint(shape_of(producer.filter)[axis])
        if max(start, margin) < window:
            return True  # Converters write its padding as a crop.
    undoes_padding = (stop - start, stop - start + growth) in tracker.unpadded
    return undoes_padding or tracker.required_growth(node.output, axis) == growth != 0


def _from_nearer_end(item: Any, length: int) -> Any:
    """The same positions, where those in the second half of the axis count from its end."""

    def moved(position: int) -> int:
        return position - length if position > 0 and 2 * position >= length else position

    if isinstance(item, int):
        return moved(item) if length > 1 else -1
    start, stop, step = item.indices(length)
    is_to_end = stop == (length if step > 0 else -1)
    return slice(moved(start), None if is_to_end else moved(stop), step)


def gather(tracker: Tracker, node: Node) -> Changes:
    indices, stale = known_elements(node.indices), tracker.stale_axes(node.x)
    former = known_elements(tracker.former[node].indices)
    if indices is None or former is None or not np.array_equal(indices, former):
        return {}  # The model computes them itself.
    if node.kind == "GATHER":
        columns = {named_axes(node)[0]: indices}
    else:
        columns = dict(enumerate(np.moveaxis(indices, -1, 0)))
    for axis in (axis for axis in stale if axis in columns):
        length = tracker.axes(node.x)[axis].old
        if length == 1 or columns[axis].size > 1 or columns[axis].any():
            doubt = f"{shown(node, 'indices')} may be made for the former size {length}"
            tracker.require_follows(node, doubt, can_follow=False)
    return {}


def split(tracker: Tracker, node: Node) -> Changes:
    (axis,) = named_axes(node)
    if axis not in tracker.stale_axes(node.x):
        return {}
    length = tracker.axes(node.x)[axis].old
    if node.kind == "SPLIT":
        what, is_clear = f"its {node.num_splits} parts", node.num_splits != length
    else:
        what, sizes = shown(node, "sizes"), entries(node.sizes)
        is_clear = None in sizes or sizes != entries(tracker.former[node].sizes)
        is_clear |= sizes == [-1] or (sizes in ([1, -1], [-1, 1]) and length != 2)
        expect(is_clear or -1 in sizes, f"{what} add up to the former size")
    if not is_clear:
        doubt = f"{what} may be made for the former size {length}"
        tracker.require_follows(node, doubt, can_follow=False)
    return {}


def whole_last_axes(tracker: Tracker, node: Node) -> Changes:
    """TOPK_V2 and RFFT2D, whose second operand may be the length of what they work on."""
    name = node.op.operands[1]
    if (lengths := getattr(node, name)).is_constant:
        last = tracker.axes(node.x)[::-1]
        for size, axis in zip(entries(lengths)[::-1], last, strict=False):
            if 1 != size == axis.old != axis.new:
                doubt = f"{shown(node, name)} may be fixed or the former size"
                tracker.require_follows(node, doubt, can_follow=False)
    return {}
