"""Helpers that run an operator at rank 4, on a view in which neighbouring axes are merged."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from circle_rewrite.ir import Value, hint
from circle_rewrite.ops.index_map import Order
from circle_rewrite.rewrite import Builder, refuse, require, static_shape
from circle_rewrite.rewrite.operators import Reshape

RANK = 4
Setting = TypeVar("Setting")


def viewed_as(b: Builder, x: Value, shape: Sequence[int]) -> Value:
    """`x` in a static shape, through as few RESHAPEs as can be: a constant needs none."""
    while x.shape != tuple(shape) and Reshape.matches(node := x.producer) and not node.graph:
        x = node.x
    if x.shape == tuple(shape):
        return x
    if x.array is not None and x.dtype.bits >= 8 and not x.has_several_scales:
        return Value("", x.dtype, tuple(shape), x.quantization, x.buffer)
    return b.reshape(x, shape)


def accepted(b: Builder, *results: Value) -> list[Value]:
    """The results in the shapes of those that they replace, if the target runs every new node."""
    pairs = zip(results, b.root.outputs, strict=True)
    shaped = [viewed_as(b, new, static_shape(old)) for new, old in pairs]
    for node in reversed(b.needed_for(shaped)):
        if reason := b.unsupported_reason(node):
            refuse(f"it would need {node.kind}: {reason}")
    return shaped


def axis_groups(shape: Sequence[int], roles: Sequence[Hashable]) -> list[list[int]]:
    """The axes that make up each axis of a view. There are more than RANK if none fits.

    Only neighbours of one role merge, and axes of size 1 without a role go. Accelerators like a
    batch of 1 and their channels as they are, so merging goes from the left and stops at three.
    """
    groups = [[axis] for axis, size in enumerate(shape) if size != 1 or roles[axis] is not None]
    position = 0
    while len(groups) >= RANK and position < len(groups) - 1:
        if roles[groups[position][0]] == roles[groups[position + 1][0]]:
            groups[position] += groups.pop(position + 1)
        else:
            position += 1
    return [[] for _ in range(RANK - len(groups))] + groups


def view(b: Builder, x: Value, shape: Sequence[int], groups: Sequence[Sequence[int]]) -> Value:
    require(len(groups) <= RANK, f"its axes do not merge into {RANK}")
    return viewed_as(b, x, [math.prod(shape[axis] for axis in group) for group in groups])


def around(shape: Sequence[int], *axes: int) -> list[list[int]]:
    """Groups in which each of these axes stands alone."""
    return axis_groups(shape, [axis if axis in axes else None for axis in range(len(shape))])


def isolating(b: Builder, x: Value, axis: int) -> tuple[Value, int]:
    """A view in which this axis stands alone, and its place there."""
    shape = static_shape(x)
    groups = around(shape, axis)
    return view(b, x, shape, groups), groups.index([axis])


def in_the_middle(shape: Sequence[int], axis: int) -> tuple[int, int, int]:
    """The shape at rank 3, with this axis as the second."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def along_axes(
    b: Builder,
    x: Value,
    settings: Mapping[int, Setting],
    neutral: Setting,
    apply: Callable[[Value, list[Setting]], Value],
) -> Value:
    """Apply an operator that treats each axis on its own, in as few steps as fit the rank.

    `apply` gets a view and a setting for each of its axes. The result is still a view.
    """
    shape = list(static_shape(x))
    pending = sorted(axis for axis, setting in settings.items() if setting != neutral)
    while pending:
        count = max(n for n in range(1, RANK + 1) if len(around(shape, *pending[:n])) == RANK)
        now, pending = pending[:count], pending[count:]
        groups = around(shape, *now)
        chosen = [settings[group[0]] if set(group) & set(now) else neutral for group in groups]
        x = apply(view(b, x, shape, groups), chosen)
        for axis in now:
            shape[axis] = static_shape(x)[groups.index([axis])]
    return x


def sliced(b: Builder, x: Value, parts: Mapping[int, range]) -> Value:
    """The elements at these positions of each axis."""

    def take(x: Value, chosen: list[Any]) -> Value:
        spans = [range(n) if p is None else p for p, n in zip(chosen, static_shape(x), strict=True)]
        if all(span.step == 1 or len(span) == 1 for span in spans):
            return b.Slice(x, [span.start for span in spans], [len(span) for span in spans])
        items = [slice(s.start, s.stop if s.stop >= 0 else None, s.step) for s in spans]
        return b.subscript(x, items)

    shape = static_shape(x)
    require(all(parts.values()), "the result is empty")
    partial = {axis: part for axis, part in parts.items() if part != range(shape[axis])}
    return along_axes(b, x, partial, None, take)


def tiled(b: Builder, x: Value, multiples: Sequence[int]) -> Value:
    return along_axes(b, x, dict(enumerate(multiples)), 1, b.Tile)


def transposed(b: Builder, x: Value, shape: Sequence[int], perm: Sequence[int]) -> Value:
    """`x`, read as having this shape, in the order of `perm`. The result is still a view."""
    while order := Order.of(shape, perm):
        shape, perm = [hint(size) for size in order.factors], order.perm
        if (added := RANK - len(perm)) >= 0:
            x = viewed_as(b, x, [1] * added + shape)
            return b.Transpose(x, [*range(added), *(axis + added for axis in perm)])
        # Bring the first axis that is out of place to its place, which joins it to those before.
        done = int(perm[0] == 0)
        moved = perm[done]
        groups = [range(done), range(done, moved), [moved], range(moved + 1, len(shape))]
        x = b.Transpose(view(b, x, shape, groups), [0, 2, 1, 3])
        now = [*groups[0], moved, *groups[1], *groups[3]]
        shape, perm = [shape[axis] for axis in now], [now.index(axis) for axis in perm]
    return x
