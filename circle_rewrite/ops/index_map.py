"""Any chain of reshapes and transposes, as one reshape, one transpose and one more reshape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from circle_rewrite.ir import Array, Dim, Perm, Shape, hint, product
from circle_rewrite.ops.shapes import inverse


class Order(NamedTuple):
    """A reordering of elements: view them as `factors`, and transpose that by `perm`.

    `Order.of` gives the form of lowest rank, so equal reorderings compare equal.
    """

    factors: Shape = ()
    perm: Perm = ()

    def __bool__(self) -> bool:
        return bool(self.perm)

    @staticmethod
    def of(factors: Sequence[Dim], perm: Sequence[int]) -> Order:
        present = [axis for axis, size in enumerate(factors) if size != 1]
        runs: list[list[int]] = []
        for axis in (present.index(axis) for axis in perm if axis in present):
            if runs and runs[-1][-1] + 1 == axis:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        if len(runs) < 2:
            return Order()
        stored = sorted(runs)
        sizes = tuple(product(factors[present[axis]] for axis in run) for run in stored)
        return Order(sizes, tuple(map(stored.index, runs)))

    @property
    def inverse(self) -> Order:
        return _inverted(self) if self.perm else self

    def cut_at(self, sizes: Shape) -> tuple[Shape, Perm, list[range]] | None:
        """Finer factors, their permutation, and which of them make up each of `sizes`."""
        refined = _refine(self.factors or (product(sizes),), sizes)
        if refined is None:
            return None
        pieces, own, given = refined
        return pieces, tuple(piece for axis in self.perm or (0,) for piece in own[axis]), given

    def separated(self, rows: Dim, columns: Dim) -> tuple[Order, Order] | None:
        """What it does to the rows and to the columns of a matrix, if it keeps them apart."""
        if (cut := self.cut_at((rows, columns))) is None:
            return None
        pieces, perm, (outer, _) = cut
        count = len(outer)
        if any(piece >= count for piece in perm[:count]):
            return None
        inner = [piece - count for piece in perm[count:]]
        return Order.of(pieces[:count], perm[:count]), Order.of(pieces[count:], inner)

    def within(self, before: Dim, after: Dim) -> Order:
        """The same reordering along the middle axis of a [before, ..., after] tensor."""
        perm = (0, *(axis + 1 for axis in self.perm), len(self.perm) + 1)
        return Order.of((before, *self.factors, after), perm)


class IndexMap(NamedTuple):
    source: Shape
    target: Shape
    order: Order = Order()

    @staticmethod
    @lru_cache(maxsize=4096)
    def transposing(shape: Shape, perm: Perm) -> IndexMap:
        return IndexMap(shape, permuted(shape, perm), Order.of(shape, perm))

    @property
    def is_identity(self) -> bool:
        return not self.order and self.source == self.target

    @property
    def inverse(self) -> IndexMap:
        return IndexMap(self.target, self.source, self.order.inverse)

    @property
    def elements(self) -> int:
        return math.prod(map(hint, self.source))

    def then(self, later: IndexMap) -> IndexMap | None:
        """Both in a row, or None if that takes more than one transpose."""
        order = _composed(self.order, later.order)
        return None if order is None else IndexMap(self.source, later.target, order)

    def apply(self, array: Array) -> Array:
        factors, target = (list(map(hint, shape)) for shape in (self.order.factors, self.target))
        if self.order:
            array = array.reshape(factors).transpose(self.order.perm)
        return array.reshape(target)

    def axis_after(self, axis: int) -> int | None:
        """Where an axis of the source ends up, if it stays whole and alone."""
        before, size, after = self.source[:axis], self.source[axis], self.source[axis + 1 :]
        cut = self.order.cut_at((product(before), size, product(after)))
        if cut is None or len(cut[2][1]) != 1:
            return None
        pieces, perm, (_, (piece,), _) = cut
        outer = product(pieces[other] for other in perm[: perm.index(piece)])
        places = (i for i, dim in enumerate(self.target) if dim == size)
        return next((i for i in places if product(self.target[:i]) == outer), None)


def permuted(shape: Shape, perm: Perm) -> Shape:
    return tuple(shape[axis] for axis in perm)


@lru_cache(maxsize=4096)
def own_permutation(mapping: IndexMap) -> Perm | None:
    """A transpose of the source's own axes that puts the elements in the map's order.

    Axes of size 1 go where the target has them if that gives its shape, and stay if not.
    """
    source, target, order = mapping
    cut = order.cut_at(source)
    if cut is None or any(len(pieces) > 1 for pieces in cut[2]):
        return None
    owners = [axis for axis, size in enumerate(source) if size != 1]
    units = [axis for axis, size in enumerate(source) if size == 1]

    def arranged_like(shape: Shape) -> Perm:
        moved, spare = (owners[piece] for piece in cut[1]), iter(units)
        return tuple(next(spare if size == 1 else moved) for size in shape)

    if len(source) == len(target) and target.count(1) == len(units):
        perm = arranged_like(target)
        if permuted(source, perm) == target:
            return perm
    return arranged_like(source)


@lru_cache(maxsize=4096)
def _inverted(order: Order) -> Order:
    return Order(permuted(order.factors, order.perm), inverse(order.perm))


@lru_cache(maxsize=4096)
def _composed(first: Order, second: Order) -> Order | None:
    if not first or not second:
        return first or second
    back, forth = first.inverse.cut_at(second.factors), second.cut_at(first.inverse.factors)
    if back is None or forth is None:
        return None
    pieces, stored, _ = back
    return Order.of(permuted(pieces, stored), [stored.index(piece) for piece in forth[1]])


def _refine(left: Shape, right: Shape) -> tuple[Shape, list[range], list[range]] | None:
    """The coarsest sizes that both shapes merge from, and which of them each axis takes."""
    pieces: list[Dim] = []
    spans: tuple[list[range], list[range]] = ([], [])
    rests = (list(left), list(right))
    while True:
        for rest, done in zip(rests, spans, strict=True):
            while rest and rest[0] == 1:
                rest.pop(0)
                done.append(range(done[-1].stop if done else 0, len(pieces)))
        if not all(rests):
            return None if any(rests) else (tuple(pieces), *spans)
        a, b = rests[0][0], rests[1][0]
        piece = a if a == b or b // a * a == b else b
        if a // piece * piece != a:
            return None
        pieces.append(piece)
        rests[0][0], rests[1][0] = a // piece, b // piece
