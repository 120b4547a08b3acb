"""SLICE and STRIDED_SLICE."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from circle_rewrite.ir import Array, Dim, DType, Inferred, Node, Read, Reads, Sources
from circle_rewrite.ir.dims import derived, hint
from circle_rewrite.ops.axes import parallel, parallel_except, per_axis
from circle_rewrite.ops.registry import ANY_DATA, describe
from circle_rewrite.ops.shapes import NotInferable, entries, expect, numbers, shape_of
from circle_rewrite.ops.versions import BOOL, F16, I8, I16, STRING, U32, rank_above

SLICES = frozenset({"SLICE", "STRIDED_SLICE"})


def _slice_shape(node: Node) -> Inferred:
    dims: list[Dim | None] = []
    axes = zip(shape_of(node.x), entries(node.begin), entries(node.size), strict=True)
    for dim, begin, size in axes:
        if size == -1:
            dims.append(None if begin is None else dim - begin)
            continue
        if isinstance(dim, int) and isinstance(begin, int) and isinstance(size, int):
            expect(0 <= begin <= begin + size <= dim, f"the slice does not fit a size of {dim}")
        dims.append(size)
    return tuple(dims)


def _slice(node: Node, x: Array, begin: Array, size: Array) -> Array:
    bounds = zip(begin.tolist(), size.tolist(), strict=True)
    return x[tuple(slice(start, None if count == -1 else start + count) for start, count in bounds)]


def _slice_reads(node: Node) -> Reads:
    axes = zip(entries(node.begin), shape_of(node.x), shape_of(node.output), strict=True)
    cut = {axis: begin for axis, (begin, old, new) in enumerate(axes) if old != new}
    return parallel_except(node, {axis: _from(begin, axis) for axis, begin in cut.items()})


def _from(begin: Dim | None, axis: int, stride: int = 1) -> Read:
    return Read(axis, 1, stride, begin) if isinstance(begin, int) and stride > 0 else Read(axis)


def _rearrange_slice(node: Node, sources: Sources) -> dict[str, Any]:
    begin, size = numbers(node.begin), numbers(node.size)
    return {"begin": per_axis(begin, sources, 0), "size": per_axis(size, sources, -1)}


_describe_slice = partial(
    describe, moves_data=True, tracks_elements=True, types=ANY_DATA | {STRING}, max_rank=5
)
_describe_slice(
    "SLICE",
    "x begin size",
    shape=_slice_shape,
    evaluate=_slice,
    reads=_slice_reads,
    rearrange=_rearrange_slice,
    version={F16: 8, DType.INT4: 7, U32: 6, rank_above(4): 5, I16: 4, STRING: 3, I8: 2},
)

UNKNOWN: Any = "unknown"
"""Stands in a subscript for a bound that is only known at run time."""


def subscript(node: Node) -> list[Any]:
    """A STRIDED_SLICE as a NumPy subscript: a slice or index for each axis, None for a new one."""
    rank = len(shape_of(node.x))
    bounds = zip(entries(node.begin), entries(node.end), entries(node.strides), strict=True)
    masks = any(node.options[name] for name in node.options if name.endswith("_mask"))
    if node.offset and (masks or entries(node.strides) != [1] * rank):
        raise NotInferable  # The kernel then takes `end` for the size, whatever else is said.
    items: list[Any] = []
    for bit, bound in enumerate(bounds):
        begin, end, stride = (entry if isinstance(entry, int) else UNKNOWN for entry in bound)
        expect(stride != 0, "a stride is zero")
        if node.offset:
            end = UNKNOWN if UNKNOWN in (begin, end) or begin < 0 else begin + end
        begin = None if node.begin_mask >> bit & 1 else begin
        is_endless = isinstance(end, int) and end >= 2**31 - 1 and stride != UNKNOWN and stride > 0
        end = None if node.end_mask >> bit & 1 or is_endless else end
        if node.ellipsis_mask >> bit & 1:
            items.append(...)
        elif node.new_axis_mask >> bit & 1:
            items.append(None)
        elif node.shrink_axis_mask >> bit & 1:
            items.append((begin or 0) if stride == 1 else UNKNOWN)
        else:
            items.append(slice(begin, end, stride))
    missing = rank - sum(item is not None and item is not ... for item in items)
    expect(missing >= 0 and items.count(...) <= 1, "there are more subscripts than axes")
    if ... in items and not missing:
        raise NotInferable  # Unlike NumPy, the kernel gives an ellipsis at least one axis.
    gap = items.index(...) if ... in items else len(items)
    return items[:gap] + [slice(None, None, 1)] * missing + items[gap + 1 :]


def _sliced_dim(dim: Dim, part: slice) -> Dim | None:
    bounds = (part.start, part.stop, part.step)
    if UNKNOWN in bounds:
        return None
    size = len(range(hint(dim))[part])
    if isinstance(dim, int):
        return size
    if bounds in ((None, None, 1), (0, None, 1), (None, None, -1)):
        return dim
    return derived(("slice", dim, bounds), [dim], size)


def _strided_slice_shape(node: Node) -> Inferred:
    remaining = iter(shape_of(node.x))
    dims: list[Dim | None] = []
    for item in subscript(node):
        if item is None:
            dims.append(1)
            continue
        dim = next(remaining)
        if isinstance(item, slice):
            dims.append(_sliced_dim(dim, item))
        elif isinstance(item, int) and isinstance(dim, int):
            expect(-dim <= item < dim, f"index {item} is out of range for a size of {dim}")
    return tuple(dims)


def known_subscript(node: Node) -> list[Any]:
    """The subscript of a STRIDED_SLICE whose bounds are all numbers."""
    items = subscript(node)
    for item in items:
        if UNKNOWN in ((item.start, item.stop, item.step) if isinstance(item, slice) else (item,)):
            raise NotInferable
    return items


def slice_of_each_axis(node: Node) -> list[slice]:
    """What a SLICE or STRIDED_SLICE takes, whichever axes of size 1 it adds or drops."""
    if node.kind == "SLICE":
        bounds = zip(numbers(node.begin), numbers(node.size), strict=True)
        return [slice(at, None if size == -1 else at + size, 1) for at, size in bounds]
    items = (item for item in known_subscript(node) if item is not None)
    return [i if isinstance(i, slice) else slice(i, i + 1 or None) for i in items]


def strided_slice_arguments(items: Sequence[Any]) -> dict[str, Any]:
    """The operands and options of a STRIDED_SLICE, from what `known_subscript` gives."""
    parts = [slice(i, i + 1, 1) if isinstance(i, int) else i or slice(0, 0, 1) for i in items]

    def mask(flags: Any) -> int:
        return sum(1 << bit for bit, flag in enumerate(flags) if flag)

    return {
        "begin": [part.start or 0 for part in parts],
        "end": [part.stop or 0 for part in parts],
        "strides": [part.step or 1 for part in parts],
        "begin_mask": mask(part.start is None for part in parts),
        "end_mask": mask(part.stop is None for part in parts),
        "shrink_axis_mask": mask(isinstance(item, int) for item in items),
        "ellipsis_mask": 0,
        "new_axis_mask": mask(item is None for item in items),
        "offset": False,
    }


def _strided_slice_reads(node: Node) -> Reads:
    reads: list[Read] = []
    axis = 0
    for item in subscript(node):
        if isinstance(item, slice):
            size, bounds = shape_of(node.x)[len(reads)], (item.start, item.stop, item.step)
            if item.step == 1 and size == shape_of(node.output)[axis]:
                reads.append(parallel(axis))
            elif isinstance(size, int) and UNKNOWN not in bounds:
                reads.append(_from(range(size)[item].start, axis, item.step))
            else:
                reads.append(Read(axis))
        elif item is not None:
            reads.append(Read())
        axis += item is None or isinstance(item, slice)
    return {0: reads}


def _rearrange_strided_slice(node: Node, sources: Sources) -> dict[str, Any]:
    old = known_subscript(node)
    items = per_axis([item for item in old if item is not None], sources, slice(None, None, 1))
    for axis, item in enumerate(item for item in old if not isinstance(item, int)):
        if item is None:  # A new axis stays in its place in the result.
            places = [i for i, each in enumerate(items) if not isinstance(each, int)]
            items.insert([*places, len(items)][axis], None)
    return strided_slice_arguments(items)


_describe_slice(
    "STRIDED_SLICE",
    "x begin end strides",
    shape=_strided_slice_shape,
    evaluate=lambda node, x, *_: x[(*known_subscript(node), ...)],
    reads=_strided_slice_reads,
    rearrange=_rearrange_strided_slice,
    version={
        lambda node: node.offset: 8,
        U32: 7,
        lambda node: node.ellipsis_mask or node.new_axis_mask: 6,
        STRING: 5,
        rank_above(4): 4,
        BOOL: 3,
        I8: 2,
    },
)
