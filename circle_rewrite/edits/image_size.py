"""Follows another height and width into the constants and options that state the former ones."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

import numpy as np

from circle_rewrite.edits.ports import change_arguments
from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Node, Padding, Shape, Value, hint, is_static
from circle_rewrite.ops import NotInferable, ShapeError, infer_node, stored_constant
from circle_rewrite.ops.shapes import expect, numbers
from circle_rewrite.ops.slicing import known_subscript, strided_slice_arguments
from circle_rewrite.rewrite import Rewriter

Sizes = tuple[int, ...]
Images = dict[Sizes, list[Sizes]]


def _sizes(shape: Shape | None) -> Sizes:
    return tuple(map(hint, shape or ()))


class ImageSize:
    """Meets each node after its operands got their new shapes, and before its results do."""

    def __init__(self, rewriter: Rewriter, before: Mapping[Value, Shape | None]) -> None:
        self._rewriter, self._before = rewriter, before
        self._images: Images = defaultdict(list)
        """What each height and width has become so far. A transposed square becomes two things."""

    def infer(self, node: Node) -> None:
        """Raises ModelError where the node cannot follow."""
        # These take another size without complaint, and then compute something else.
        is_rigid = node.kind == "FULLY_CONNECTED" or node.op.is_custom
        try:
            expect(not (is_rigid and _size_bound_constant(node, self._before)), "")
            self._follow(node)
            infer_node(node)
        except ShapeError as error:
            raise ModelError(
                f"{node}: {_size_bound_constant(node, self._before) or error}"
            ) from error

    def _follow(self, node: Node) -> None:
        for value in node.data:
            old, new = self._old(value), _sizes(value.shape)
            # Channels, last or first, stay as they are.
            for axis, channels in ((1, 3), (2, 1)) if len(old) == len(new) == 4 else ():
                found, image = self._images[old[axis : axis + 2]], new[axis : axis + 2]
                if old != new and old[channels] == new[channels] and image not in found:
                    found.append(image)
        adapt = _ADAPTERS.get("pool" if "filter_height" in node.options else node.kind)
        if not adapt or node.pinned or node.x.shape is None:
            return
        old, new = self._old(node.x), _sizes(node.x.shape)
        has_fixed_sizes = all(v.is_constant for v in node.operands if v not in node.data)
        if has_fixed_sizes and len(old) == len(new):
            with suppress(NotInferable):
                if changes := adapt(self._images, node, old, new, self._old(node.output)):
                    change_arguments(self._rewriter, node, changes)

    def _old(self, value: Value) -> Sizes:
        return _sizes(self._before.get(value, value.shape))


Changes = dict[str, Any] | None


def _resize(images: Images, node: Node, old: Sizes, new: Sizes, result: Sizes) -> Changes:
    """It goes on matching the tensor whose size it had, or keeps a whole factor."""
    if node.x.is_input and any(size % n for size, n in zip(result[1:3], old[1:3], strict=True)):
        return None  # It fits any image to the network.
    ratios = [size * b / a for size, a, b in zip(result[1:3], old[1:3], new[1:3], strict=True)]
    if matched := images.get(result[1:3]):
        return {"size": min(matched, key=partial(math.dist, ratios)) if old != new else matched[0]}
    return {"size": [max(round(ratio), 1) for ratio in ratios]} if old != new else None


def _transpose_conv(images: Images, node: Node, old: Sizes, new: Sizes, result: Sizes) -> Changes:
    strides = np.array([node.stride_h, node.stride_w])
    grown = np.add(result[1:3], np.subtract(new[1:3], old[1:3]) * strides)
    # With a stride, several sizes fit. A skip connection needs the one that it has itself.
    wanted = np.array(min(images.get(result[1:3]) or [grown], key=partial(math.dist, grown)))
    fits = node.padding == Padding.SAME and (-(-wanted // strides) == new[1:3]).all()
    spatial = wanted if fits else grown
    return {"shape": [numbers(node.shape)[0], *spatial, result[3]]} if old != new else None


def _pool(images: Images, node: Node, old: Sizes, new: Sizes, result: Sizes) -> Changes:
    """A window that covers a whole axis goes on doing so."""
    changes: dict[str, Any] = {}
    for axis, window, stride in ((1, "filter_height", "stride_h"), (2, "filter_width", "stride_w")):
        if result[axis] == 1 and node.options[window] >= old[axis] != new[axis]:
            changes |= {window: new[axis], stride: new[axis]}
    return changes


def _slice(images: Images, node: Node, old: Sizes, new: Sizes, result: Sizes) -> Changes:
    """A part that is most of its axis keeps its margins."""
    triples = zip(numbers(node.size), old, new, strict=True)
    return {"size": [n + b - a if 2 * n > a else n for n, a, b in triples]} if old != new else None


def _strided_slice(images: Images, node: Node, old: Sizes, new: Sizes, result: Sizes) -> Changes:
    items, growth = known_subscript(node), iter(zip(old, new, strict=True))
    for position, item in enumerate(items):
        was, now = (0, 0) if item is None else next(growth)
        if isinstance(item, slice) and was != now and (stop := min(item.stop or 0, was)) > 0:
            is_most = 2 * (stop - (item.start or 0)) > was
            items[position] = slice(item.start, stop + now - was, item.step) if is_most else item
    return strided_slice_arguments(items) if items != known_subscript(node) else None


def _reshape(images: Images, node: Node, old: Sizes, new: Sizes, result: Sizes) -> Changes:
    if old == new or 0 in old or math.prod(old) != math.prod(result):
        return None
    sizes = list(result)
    for sources, axes in _runs(old, result):
        was, now = (math.prod(each[axis] for axis in sources) for each in (old, new))
        if was == now:
            continue
        for axis in axes[:-1]:
            pair = result[axis : axis + 2]
            fitting = [
                n for n in images.get(pair, ()) if math.prod(n) * was == math.prod(pair) * now
            ]
            expect(len(fitting) < 2, "it is not clear which axis is the height")
            if fitting:
                sizes[axis : axis + 2] = fitting[0]
                break
        else:  # Rows come first, so the outermost axis counts them.
            axis = next((axis for axis in axes if result[axis] > 1), axes[-1] if axes else 0)
            expect(
                axes and result[axis] * now % was == 0, f"the shape {list(result)} cannot follow"
            )
            sizes[axis] = result[axis] * now // was
    if node.x.shape and not is_static(node.x.shape[:1]):
        sizes[0] = -1
    return {"shape": sizes}


def _runs(old: Sizes, new: Sizes) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes, in both shapes, that hold the same elements."""
    ends = [list(accumulate(shape, mul)) for shape in (old, new)]
    for low, high in pairwise([0, *sorted(set(ends[0]) & set(ends[1]))]):
        first, second = (
            [axis for axis, end in enumerate(each) if low < end <= high] for each in ends
        )
        yield first, second


_ADAPTERS: dict[str, Callable[[Images, Node, Sizes, Sizes, Sizes], Changes]] = {
    "RESHAPE": _reshape,
    "RESIZE_BILINEAR": _resize,
    "RESIZE_NEAREST_NEIGHBOR": _resize,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE_CONV": _transpose_conv,
    "pool": _pool,
}


def _size_bound_constant(node: Node, before: Mapping[Value, Shape | None]) -> str | None:
    """Names the learned or tabulated values that keep this node from its operand's new size."""
    changed = [v for v in node.data if v in before and _sizes(before[v])[1:] != _sizes(v.shape)[1:]]
    tables = [
        value
        for value in node.data
        if stored_constant(value) and math.prod(_sizes(value.shape)) > 1
    ]
    if not (changed and tables) or "stride_h" in node.options:
        return None
    if node.kind == "FULLY_CONNECTED":  # On each pixel or token, it takes any number of them.
        shapes = node.x.shape, before.get(node.x), node.filter.shape
        if len({_sizes(shape)[-1:] for shape in shapes}) == 1:
            return None
    table = stored_constant(tables[0]) or tables[0]
    shape = list(_sizes(table.shape))
    return f"its constant {table.name!r} of shape {shape} is made for the former size"
