"""Questions that many rules ask."""

from collections.abc import Sequence

import numpy as np

from circle_rewrite.ir import Array, Node, Perm, Shape, Value, is_static, unresized_shape
from circle_rewrite.ir.dims import only_resizable
from circle_rewrite.rewrite.refusal import refuse


def known_shape(value: Value) -> Shape:
    """The shape, which may have symbolic sizes. Refuses the rewrite if the rank is unknown."""
    if value.shape is None:
        refuse(f"the rank of {value.name!r} is not known")
    return value.shape


def static_shape(value: Value) -> tuple[int, ...]:
    """The shape. Refuses the rewrite if a size is only known at run time."""
    if not is_static(shape := value.shape):
        if only_resizable(shape):
            refuse(f"an app may resize {value.name!r}, unless --fixed-shapes says otherwise")
        refuse(f"the shape of {value.name!r} is not known before run time")
    return shape


def broadcasts_to(operand: Array | Value, target: Value, *, unless_resized: bool = False) -> bool:
    """Whether `operand` provably broadcasts against `target` without enlarging it.

    `unless_resized` is for a rule whose replacement fails, or is right all the same, where an app
    has resized an axis of `target` to 1.
    """
    small, large = operand.shape, target.shape
    if small is None or large is None or len(small) > len(large):
        return False
    if unless_resized:
        small, large = unresized_shape(small), unresized_shape(large)
    return all(a in (1, b) for a, b in zip(small[::-1], large[::-1], strict=False))


def permutation(perm: Array | Sequence[int]) -> Perm:
    """A TRANSPOSE operand with no negative axes."""
    axes = np.asarray(perm).ravel().tolist()
    return tuple([axis % len(axes) for axis in axes])


def is_identity(perm: Array | Sequence[int]) -> bool:
    return permutation(perm) == tuple(range(len(perm)))


def without_leading_ones(numbers: Array) -> Array:
    """The same numbers at the lowest rank, from 1 up, that broadcasts alike."""
    first = next((axis for axis, size in enumerate(numbers.shape) if size != 1), None)
    return numbers.reshape(numbers.shape[first:] if first is not None else 1)


def producer_of(value: Value) -> Node:
    """Refuses the rewrite for an input or a constant."""
    if value.producer is None:
        refuse(f"no operator computes {value.name!r}")
    return value.producer
