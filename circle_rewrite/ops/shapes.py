"""Helpers for shape rules."""

from collections.abc import Container, Iterable, Sequence
from itertools import zip_longest
from typing import Any

from circle_rewrite.errors import Error
from circle_rewrite.ir import Array, Dim, DType, Node, Perm, Shape, Value, hint, product
from circle_rewrite.ir.dims import broadcast_dim
from circle_rewrite.support.limits import MAX_RANK


class ShapeError(Error, ValueError):
    """The operands do not fit the operator."""


class NotInferable(Exception):
    """Not even the rank of the result follows from what is known."""

    def __str__(self) -> str:
        return super().__str__() or "a shape or an operand is not known"


def expect(condition: Any, problem: str) -> None:
    if not condition:
        raise ShapeError(problem)


def shape_of(value: Value, rank: int | None = None) -> Shape:
    """An unknown rank ends a shape rule, so ask for weights first, or a wrong rank goes unseen."""
    if value.shape is None:
        raise NotInferable
    if rank is not None and len(value.shape) != rank:
        raise ShapeError(f"an operand has rank {len(value.shape)}, not {rank}")
    return value.shape


def known_elements(value: Value) -> Array | None:
    """An integer tensor's elements as far as inference knows them."""
    array = value.array
    return value.elements if array is None else array


def entries(value: Value) -> list[Dim | None]:
    """The elements of an index operand, flat, with None for each that is unknown."""
    count = 1
    for dim in shape_of(value):
        if not isinstance(dim, int):
            raise NotInferable
        count *= dim
    if count > 2 * MAX_RANK:
        raise NotInferable
    expect(value.dtype.is_integer, "an index operand is not of an integer type")
    elements = known_elements(value)
    return [None] * count if elements is None else elements.ravel().tolist()


def numbers(value: Value) -> list[int]:
    """The elements of an index operand that has to be fully known."""
    found = entries(value)
    known = [entry for entry in found if isinstance(entry, int)]
    if len(known) != len(found):
        raise NotInferable
    return known


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def only_axis(node: Node) -> int:
    """The axis of `x` that the operand `axis` names."""
    (axis,) = numbers(node.axis)
    return normalize_axis(axis, len(shape_of(node.x)))


def broadcast(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result:
            continue
        dims = []
        for a, b in zip_longest(result[::-1], shape[::-1], fillvalue=1):
            if (dim := broadcast_dim(a, b)) is None:
                raise ShapeError(f"shapes {list(result)} and {list(shape)} do not broadcast")
            dims.append(dim)
        result = tuple(dims[::-1])
    return result


def agreed(dims: Iterable[Dim]) -> Dim:
    """The size of dimensions that the kernel requires to be equal."""
    dims = list(dims)
    sizes = {dim for dim in dims if isinstance(dim, int)}
    if len(sizes) > 1:
        raise ShapeError(f"sizes {sorted(sizes)} have to be equal")
    return sizes.pop() if sizes else dims[0]


def exact_quotient(dim: Dim, divisor: int) -> Dim:
    expect(divisor > 0, f"cannot make parts of {divisor}")
    expect(not isinstance(dim, int) or dim % divisor == 0, f"{dim} is no multiple of {divisor}")
    return dim // divisor


def reduced_shape(shape: Shape, axes: Container[int], keep_dims: bool) -> Shape:
    if keep_dims:
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))
    return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)


def same_as_input(node: Node) -> Shape | None:
    return node.data[0].shape


def mac_count(node: Node) -> int:
    """With dynamic sizes as the file stores them, and 0 where a rank is not known."""
    try:
        return hint(node.op.macs(node)) if node.op.macs and node.outputs else 0
    except (NotInferable, ShapeError):
        return 0
    except (AttributeError, IndexError):
        if node.pinned:  # It does not fit its description.
            return 0
        raise


def element_count(value: Value, axes: slice = slice(None)) -> Dim:
    return product(shape_of(value)[axes])


def stored_dtypes(node: Node) -> list[DType]:
    """For operators whose result type is the caller's choice."""
    return [value.dtype for value in node.outputs]


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def without_axes(perm: Perm, removed: Iterable[int]) -> Perm:
    """What is left of a permutation once some axes of the untransposed tensor are gone."""
    kept = sorted(set(perm) - set(removed))
    return tuple(kept.index(axis) for axis in perm if axis in kept)
