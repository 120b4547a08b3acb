"""Operators that take parts of a tensor."""

from itertools import accumulate
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Dim, DType, Inferred, Node, Perm, Permuted
from circle_rewrite.ir.dims import derived, hint
from circle_rewrite.ops.registry import ANY_DATA, NUMBERS, describe, rank_above, versions
from circle_rewrite.ops.shapes import (
    NotInferable,
    entries,
    expect,
    inverse,
    normalize_axis,
    numbers,
    same_as_input,
    shape_of,
    with_dim,
    without_axes,
)

I8, I16, BOOL, STRING = DType.INT8, DType.INT16, DType.BOOL, DType.STRING
_COPIES: dict[str, Any] = {"moves_data": True, "tracks_elements": True}


def _slice_shape(node: Node) -> Inferred:
    dims: list[Dim | None] = []
    for dim, begin, size in zip(
        shape_of(node.x), entries(node.begin), entries(node.size), strict=True
    ):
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


def _slice_permuted(node: Node, perm: Perm) -> Permuted:
    begin, size = numbers(node.begin), numbers(node.size)
    return Permuted({"begin": [begin[a] for a in perm], "size": [size[a] for a in perm]}, perm)


describe(
    "SLICE",
    "x begin size",
    "SliceOptions",
    shape=_slice_shape,
    evaluate=_slice,
    permute=_slice_permuted,
    types=ANY_DATA | {STRING},
    max_rank=5,
    version=versions(
        {
            DType.FLOAT16: 8,
            DType.INT4: 7,
            DType.UINT32: 6,
            rank_above(4): 5,
            I16: 4,
            STRING: 3,
            I8: 2,
        }
    ),
    **_COPIES,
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


def strided_slice_arguments(items: list[Any]) -> dict[str, Any]:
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


def _strided_slice_permuted(node: Node, perm: Perm) -> Permuted:
    items = known_subscript(node)
    places = [place for place, item in enumerate(items) if item is not None]
    moved = (places[axis] for axis in perm)
    order = tuple(place if item is None else next(moved) for place, item in enumerate(items))
    dropped = [place for place, item in enumerate(items) if isinstance(item, int)]
    arguments = strided_slice_arguments([items[place] for place in order])
    return Permuted(arguments, without_axes(order, dropped))


describe(
    "STRIDED_SLICE",
    "x begin end strides",
    "StridedSliceOptions",
    shape=_strided_slice_shape,
    evaluate=lambda node, x, *_: x[(*known_subscript(node), ...)],
    permute=_strided_slice_permuted,
    types=ANY_DATA | {STRING},
    max_rank=5,
    version=versions(
        {
            lambda node: node.offset: 8,
            DType.UINT32: 7,
            lambda node: node.ellipsis_mask or node.new_axis_mask: 6,
            STRING: 5,
            rank_above(4): 4,
            BOOL: 3,
            I8: 2,
        }
    ),
    **_COPIES,
)


def split_axis(node: Node) -> int:
    (axis,) = numbers(node.axis)
    return normalize_axis(axis, len(shape_of(node.x)))


def split_sizes(node: Node) -> list[Dim | None]:
    """The size of each part of a SPLIT or SPLIT_V."""
    total = shape_of(node.x)[split_axis(node)]
    if node.kind == "SPLIT":
        count = node.num_splits
        expect(0 < count <= 1 << 16, f"cannot split into {count} parts")
        expect(not isinstance(total, int) or total % count == 0, "the parts would be uneven")
        return [total // count] * count
    sizes = entries(node.sizes)
    known = [size for size in sizes if size is not None and size != -1]
    rest = None if None in sizes else total - sum(known)
    expect(-1 in sizes or not isinstance(rest, int) or rest == 0, "the sizes do not add up")
    return [rest if size == -1 else size for size in sizes]


def _split_shapes(node: Node) -> list[Inferred]:
    shape, axis = shape_of(node.x), split_axis(node)
    return [with_dim(shape, axis, size) for size in split_sizes(node)]


def _split(node: Node, *arrays: Array) -> list[Array]:
    sizes: list[Any] = split_sizes(node)
    x = arrays[node.op.positions["x"]]
    return np.split(x, list(accumulate(sizes))[:-1], split_axis(node))


def _split_permuted(node: Node, perm: Perm) -> Permuted:
    return Permuted({"axis": inverse(perm)[split_axis(node)]}, perm)


_SPLITS: dict[str, Any] = {
    "shape": _split_shapes,
    "evaluate": _split,
    "permute": _split_permuted,
    "implied_options": lambda node: {"num_splits": len(node.outputs)},
    **_COPIES,
}
describe(
    "SPLIT",
    "axis x",
    "SplitOptions",
    types=NUMBERS - {DType.INT64},
    version=versions({I16: 4, DType.INT32: 3, I8: 2}),
    **_SPLITS,
)
describe(
    "SPLIT_V", "x sizes axis", "SplitVOptions", types=NUMBERS, version=versions({I8: 2}), **_SPLITS
)


def _unpack_shapes(node: Node) -> list[Inferred]:
    shape = shape_of(node.x)
    axis = normalize_axis(node.axis, len(shape))
    size = shape[axis]
    count = size if isinstance(size, int) else node.num
    expect(0 < count <= 1 << 16 and node.num in (0, count), f"cannot unpack {node.num} parts")
    return [shape[:axis] + shape[axis + 1 :]] * count


def _unpack_permuted(node: Node, perm: Perm) -> Permuted:
    axis = normalize_axis(node.axis, len(perm))
    return Permuted({"axis": inverse(perm)[axis]}, without_axes(perm, [axis]))


describe(
    "UNPACK",
    "x",
    "UnpackOptions",
    shape=_unpack_shapes,
    permute=_unpack_permuted,
    evaluate=lambda node, x: list(np.moveaxis(x, node.axis, 0)),
    implied_options=lambda node: {"num": len(node.outputs)},
    types=ANY_DATA - {DType.INT64},
    version=versions({I8: 2, DType.UINT8: 2, BOOL: 3, I16: 4, DType.FLOAT16: 5}),
    **_COPIES,
)


def _gather_shape(node: Node) -> Inferred:
    shape, indices = shape_of(node.x), shape_of(node.indices)
    axis = normalize_axis(node.axis, len(shape))
    batch_dims = node.batch_dims + (len(indices) if node.batch_dims < 0 else 0)
    expect(0 <= batch_dims <= min(axis, len(indices)), "batch_dims is out of range")
    return shape[:axis] + indices[batch_dims:] + shape[axis + 1 :]


def _checked(indices: Array) -> Array:
    expect((indices >= 0).all(), "an index is negative")  # NumPy would count from the end.
    return indices.astype(np.int64)


def _gather(node: Node, x: Array, indices: Array) -> Any:
    if node.batch_dims:
        raise NotInferable
    return np.take(x, _checked(indices), node.axis)


def _gather_permuted(node: Node, perm: Perm) -> Permuted | None:
    if node.batch_dims:
        return None
    axis, added = normalize_axis(node.axis, len(perm)), len(shape_of(node.indices))
    result: list[int] = []
    for source in perm:
        if source == axis:
            result.extend(range(axis, axis + added))
        else:
            result.append(source if source < axis else source + added - 1)
    return Permuted({"axis": inverse(perm)[axis]}, tuple(result))


def _int16_indices(node: Node) -> bool:
    return node.indices.dtype is I16


describe(
    "GATHER",
    "x indices",
    "GatherOptions",
    shape=_gather_shape,
    evaluate=_gather,
    permute=_gather_permuted,
    types=ANY_DATA | {STRING},
    version=versions(
        {DType.INT4: 7, _int16_indices: 6, lambda node: node.batch_dims: 5, I16: 4, BOOL: 3, I8: 2}
    ),
    **_COPIES,
)


def _gather_nd_shape(node: Node) -> Inferred:
    *outer, depth = shape_of(node.indices)
    if not isinstance(depth, int):
        raise NotInferable
    return (*outer, *shape_of(node.x)[depth:])


describe(
    "GATHER_ND",
    "x indices",
    "GatherNdOptions",
    shape=_gather_nd_shape,
    moves_data=True,
    evaluate=lambda node, x, indices: x[tuple(np.moveaxis(_checked(indices), -1, 0))],
    types=ANY_DATA | {STRING},
    version=versions({BOOL: 5, _int16_indices: 4, I16: 3, STRING: 2}),
)
describe(
    "EMBEDDING_LOOKUP",
    "indices x",
    dtype=lambda node: node.output.dtype,
    shape=lambda node: shape_of(node.indices, 1) + shape_of(node.x)[1:],
)
describe(
    "DYNAMIC_UPDATE_SLICE",
    "x update begin",
    "DynamicUpdateSliceOptions",
    shape=same_as_input,
    pure=False,
)  # It may write into its operand.
