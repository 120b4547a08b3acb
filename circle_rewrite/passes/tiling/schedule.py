"""The pieces that a tiled region is computed in, and their order. No node is made yet."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import groupby, islice, product
from typing import NamedTuple

from circle_rewrite.ir import Value
from circle_rewrite.passes.tiling.stencils import Box, Run, Stencil, overlap, whole, with_span


class Tiling(NamedTuple):
    """How to divide a region."""

    axes: tuple[int, ...]
    """Of its results: one for bands or groups of channels, two for patches."""
    parts: int
    """Along each of those."""
    keeps_halo: bool
    """Whether what two tiles need is kept for the second. Otherwise it is computed again."""
    padded: tuple[str, ...] = ()
    """The operators that get a PAD in place of SAME."""
    lead: float = 1
    """The size of the first tile, relative to the others. It runs beside the whole input."""
    cuts_fast: bool = True
    is_backwards: bool = False
    whole_strides: bool = False
    """Whether a strided window gets the rows up to its next step, as some kernels need."""


class Made(Enum):
    GIVEN = "from outside of the region"
    CUT = "from a larger piece"
    JOINED = "of neighbours"
    PADDED = "with zeros"
    CROPPED = "of its one source, as that is"
    COMPUTED = "by the tensor's own operator"


@dataclass(eq=False)
class Piece:
    value: Value
    box: Box
    made: Made
    sources: Sequence[Piece | None] = ()
    is_padded: bool = False

    def __post_init__(self) -> None:
        self.shape = tuple(map(len, self.box))
        self.elements, self.parts = math.prod(self.shape), list(filter(None, self.sources))


def cut_axes(part: Box, box: Box) -> list[int]:
    return [axis for axis, pair in enumerate(zip(part, box, strict=True)) if pair[0] != pair[1]]


def _contains(box: Box, part: Box) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(box, part, strict=True))


def _holds_end(held: Box, box: Box) -> bool:
    """Whether at most the front of the box is missing, and that along one axis."""
    pairs = list(zip(held, box, strict=True))
    return all(b[-1] in a for a, b in pairs) and sum(b.start < a.start for a, b in pairs) <= 1


def _hull(first: Box, second: Box) -> Box:
    pairs = zip(first, second, strict=True)
    return tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)


class Schedule:
    """Each tile asks for its share of the results, and so for all that those need."""

    def __init__(self, region: Sequence[Stencil], tiling: Tiling) -> None:
        self._region, self.tiling = region, tiling
        self._inner = {stencil.node.output for stencil in region}
        nodes = {stencil.node for stencil in region}
        self.pieces: list[Piece] = []
        self.given: dict[Value, Piece] = {}
        self._constants: dict[tuple[Value, Box], Piece] = {}
        self._held: dict[Value, list[tuple[Box, Piece]]] = defaultdict(list)
        """The pieces of each tensor, oldest first, with the box of each that is right."""
        self._covered: dict[Value, Box] = {}
        outputs = (stencil.node.output for stencil in region)
        shares: dict[Value, list[Piece]] = {
            value: [] for value in outputs if value.is_output or not nodes.issuperset(value.users)
        }
        step = -1 if tiling.is_backwards else 1
        for tile in product(range(tiling.parts)[::step], repeat=len(tiling.axes)):
            wanted = {value: box for value in shares if all(box := self._share(value, tile))}
            for value, box, run in reversed(list(self._runs(dict(wanted)))):
                self._compute(value, box, run)
            for value, box in wanted.items():
                shares[value].append(self._gathered(value, box))
            if not tiling.keeps_halo:
                self._covered.clear()
        self.results = {value: self._assembled(parts[::step]) for value, parts in shares.items()}
        self.pieces = _with_early_cuts(self.pieces)

    def _share(self, value: Value, tile: tuple[int, ...]) -> Box:
        box, axes = whole(value), self.tiling.axes
        count, lead = self.tiling.parts, self.tiling.lead
        for axis, index in zip(axes, tile, strict=True):
            if not -len(box) <= axis < len(box):
                return box if tile == (count - 1,) * len(axes) else (range(0),)
            edges = (max(n - 1 + lead, 0) / (count - 1 + lead) for n in (index, index + 1))
            start, stop = (round(edge * len(box[axis])) for edge in edges)
            box = with_span(box, axis % len(box), range(start * bool(index), stop))
        return box

    def _runs(self, wanted: dict[Value, Box]) -> Iterator[tuple[Value, Box, Run]]:
        """What one tile has to compute, from its results backwards."""
        for stencil in reversed(self._region):
            node, value = stencil.node, stencil.node.output
            if value not in wanted:
                continue
            if (missing := self._missing(value, stencil.widened(wanted[value]))) is None:
                continue
            run = stencil.run(missing, node.kind in self.tiling.padded, self.tiling.whole_strides)
            yield value, missing, run
            for operand, needed, _ in filter(None, run.operands):
                wanted[operand] = _hull(needed, wanted[operand]) if operand in wanted else needed

    def _missing(self, value: Value, box: Box) -> Box | None:
        """What is left of the box once the kept pieces are taken off. It counts as computed."""
        if (covered := self._covered.get(value)) is not None:
            if _contains(covered, box):
                return None
            axis, *others = cut_axes(box, covered)
            if not others and covered[axis].start <= box[axis].start < covered[axis].stop:
                self._covered[value] = _hull(covered, box)
                return with_span(box, axis, range(covered[axis].stop, box[axis].stop))
        self._covered[value], self._held[value] = box, []
        return box

    def _compute(self, value: Value, box: Box, run: Run) -> None:
        sources = [each and self._operand(*each) for each in run.operands]
        made = Made.CROPPED if run.is_crop else Made.COMPUTED
        piece = Piece(value, run.result, made, sources, run.is_padded)
        self._held[value].append((box, self._add(piece)))

    def _operand(self, value: Value, inside: Box, box: Box) -> Piece:
        if value in self._inner:
            piece = self._gathered(value, inside)
        elif (value, inside) in self._constants:  # The tiles share their weights.
            piece = self._constants[value, inside]
        else:
            if value not in self.given:
                self.given[value] = Piece(value, whole(value), Made.GIVEN)
            piece = self._cut(self.given[value], inside)
            if value.is_constant:
                self._constants[value, inside] = piece
        return piece if inside == box else self._add(Piece(value, box, Made.PADDED, [piece]))

    def _gathered(self, value: Value, box: Box) -> Piece:
        """From the pieces that are held, with the fewest cuts and joins."""
        held = self._held[value]
        if held[-1][0] == box == held[-1][1].box:
            return held[-1][1]
        ends = islice((each for each in reversed(held) if _holds_end(each[0], box)), 2)
        right, piece = max(ends, key=lambda each: _contains(each[0], box))
        if _contains(right, box):
            piece = self._cut(piece, box)
        else:
            back = tuple(map(overlap, box, right))
            (axis,) = cut_axes(back, box)
            front = with_span(box, axis, range(box[axis].start, back[axis].start))
            parts = [self._gathered(value, front), self._cut(piece, back)]
            piece = self._add(Piece(value, box, Made.JOINED, parts))
        held.append((box, piece))
        return piece

    def _cut(self, piece: Piece, box: Box) -> Piece:
        return piece if piece.box == box else self._add(Piece(piece.value, box, Made.CUT, [piece]))

    def _assembled(self, parts: list[Piece]) -> Piece:
        """Patches join into bands first."""
        if len(parts) == 1:
            return parts[0]
        box = _hull(parts[0].box, parts[-1].box)
        axis = cut_axes(parts[0].box, box)[0]
        groups = [self._assembled(list(g)) for _, g in groupby(parts, lambda p: p.box[axis])]
        return self._add(Piece(parts[0].value, box, Made.JOINED, groups))

    def _add(self, piece: Piece) -> Piece:
        self.pieces.append(piece)
        return piece


def _with_early_cuts(pieces: list[Piece]) -> list[Piece]:
    """A halo is cut off as soon as the rest of its piece is done with, which frees that rest."""
    last_touched: dict[Piece, int] = {}
    times = {}
    for time, piece in enumerate(pieces):
        is_halo = piece.made is Made.CUT and piece.parts[0].made is not Made.GIVEN
        times[piece] = last_touched[piece.parts[0]] if is_halo else time
        last_touched.update(dict.fromkeys((piece, *piece.parts), times[piece]))
    return sorted(pieces, key=times.__getitem__)
