"""What an axis is made of, and where a RESHAPE puts those parts.

An axis of H * W tokens has two factors. They show which numbers of a later shape stand for the
height and the width, also where the area stays the same.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from circle_rewrite.ir import Dim, Shape, product
from circle_rewrite.ops.shapes import expect


class Factor(NamedTuple):
    old: Dim
    new: Dim
    is_stale: bool
    """Constants may have been made for it, and it has changed. No constant is made for a size
    that the file leaves to run time."""

    @staticmethod
    def of(old: Dim, new: Dim) -> "Factor":
        return Factor(old, new, isinstance(old, int) and old != new)

    def moved(self) -> "Factor":
        """Its elements have other places, whatever its size."""
        return self._replace(is_stale=self.is_stale or (isinstance(self.old, int) and self.old > 1))


class Axis(tuple[Factor, ...]):
    """Outermost first."""

    @property
    def old(self) -> Dim:
        return product(factor.old for factor in self)

    @property
    def new(self) -> Dim:
        return product(factor.new for factor in self)

    @property
    def is_stale(self) -> bool:
        return any(factor.is_stale for factor in self)

    @property
    def is_rearranged(self) -> bool:
        """Whether its elements have other places, and not just more or fewer at its end."""
        return self.is_stale and (len(self) > 1 or self.old == self.new)


def regroup(
    axes: Sequence[Axis], shape: Shape, free: int | None, choose: Callable[[int, list[int]], int]
) -> list[Axis]:
    """The factors of each axis of a reshape's former result. Raises ShapeError.

    `free` is the axis that is written as -1. A former size of 1 fits into several axes: `choose`
    gets its axis in the operand and those in the result.
    """
    bounds = list(accumulate(shape, mul, initial=1))
    groups: list[list[Factor]] = [[] for _ in shape]

    def holding(start: Dim, end: Dim) -> list[int]:
        spans = enumerate(pairwise(bounds))
        return [i for i, (low, high) in spans if _divides(low, start) and _divides(end, high)]

    factors = _merged(axes)
    start: Dim = 1
    for source, factor in factors:
        end = start * factor.old
        if places := holding(start, end):
            groups[places[0] if len(places) == 1 else choose(source, places)].append(factor)
        else:
            cuts = [n for n in bounds if _divides(start, n) and _divides(n, end)]
            parts = list(pairwise(dict.fromkeys([start, *cuts, end])))
            split = f"it splits the former size {factor.old}, and does not say which part grows"
            expect(parts and all(holding(*part) for part in parts), split)
            pieces = [Factor.of(high // low, high // low) for low, high in parts]
            if factor.is_stale or factor.old != factor.new:
                # Frames of a fixed length, as in [1, -1, 160].
                is_alone = sum(each.is_stale for _, each in factors) <= factor.is_stale
                expect(is_alone and holding(*parts[0]) == [free], split)
                count = factor.new // Axis(pieces[1:]).old
                pieces[0] = Factor(pieces[0].old, count, factor.is_stale)
            for part, piece in zip(parts, pieces, strict=True):
                groups[holding(*part)[0]].append(piece)
        start = end
    expect(start == bounds[-1], "its shape does not follow from that of its operand")
    return list(map(Axis, groups))


def _merged(axes: Sequence[Axis]) -> list[tuple[int, Factor]]:
    """Each factor with its axis. Neighbours that stay as they are may be regrouped in any way."""

    def stays(factor: Factor) -> bool:
        return isinstance(factor.old, int) and not factor.is_stale

    merged: list[tuple[int, Factor]] = []
    for source, axis in enumerate(axes):
        for factor in axis:
            if stays(factor) and merged and stays(merged[-1][1]):
                size = merged[-1][1].old * factor.old
                merged[-1] = source, Factor.of(size, size)
            elif factor.old != 1 or factor.is_stale:
                merged.append((source, factor))
    return merged


def _divides(part: Dim, whole: Dim) -> bool:
    return part != 0 and whole // part * part == whole
