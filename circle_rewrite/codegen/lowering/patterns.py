"""Finds the loops in a list of elements to copy."""

from collections.abc import Iterator

import numpy as np

from circle_rewrite.codegen.layers import Pattern, Piece
from circle_rewrite.codegen.rows import NO_ROW, Access, Tensor
from circle_rewrite.ir import Array

MOST_LOOPS = 3
_MOST_ROWS = 4
"""A step that needs more rows of a source takes that source whole."""
_MOST_PATTERNS = 4
_ABSENT = np.iinfo(np.int32).min


def pattern_of(targets: Array, sources: Array) -> Pattern:
    """Peels off the innermost loop as long as there is one. What is left becomes a table."""
    pairs, run = np.stack([targets, sources], axis=1).astype(np.int64), 1
    loops: list[tuple[int, int, int]] = []
    while len(pairs) > 1 and len(loops) < MOST_LOOPS:
        steps = np.diff(pairs, axis=0)
        breaks = np.flatnonzero((steps != steps[0]).any(axis=1)) + 1
        if (count := int(np.gcd.reduce(breaks, initial=len(pairs)))) == 1:
            break
        strides = steps[0].tolist()
        if strides == [1, 1] and run == 1 and not loops:
            run = count
        else:
            loops.append((count, strides[0], strides[1]))
        pairs = pairs[::count]
    return Pattern(run, tuple(loops), pairs)


def pieces_of(source: Tensor, positions: Array) -> list[tuple[Access, Piece]] | None:
    """How each row of a move gets its elements from one source. Others are negative.

    None if the rows are too unlike each other.
    """
    found = (_pieces_by_rows(source, rows, positions) for rows in dict.fromkeys((source.rows, 1)))
    return next(filter(None, found), None)


def _pieces_by_rows(source: Tensor, rows: int, positions: Array) -> list[tuple[Access, Piece]]:
    steps, length = len(positions), source.size // rows
    active = np.flatnonzero((positions >= 0).any(axis=1))
    positions = positions[active]
    row_of = positions // length
    firsts = np.where(positions >= 0, row_of, rows).min(axis=1)
    if (spread := int((row_of.max(axis=1) - firsts).max()) + 1) > _MOST_ROWS:
        return []
    found = []
    for later in range(spread):
        taken = row_of == (firsts + later)[:, None]
        for users, anchors, pattern in _alike_rows(positions, taken):
            index, offsets = np.full((steps, 1), NO_ROW), np.zeros(steps, int)
            index[active[users], 0] = firsts[users] + later
            offsets[active[users]] = anchors % length
            access = Access(source, rows, index)
            if rows == 1:
                own = positions[users[0], taken[users[0]]] - anchors[0]
                access.reach = (offsets[:, None] + [own.min(), own.max() + 1]) * (index != NO_ROW)
            found.append((access, Piece(pattern, offsets)))
            if len(found) > spread * _MOST_PATTERNS:
                return []
    return found


def _alike_rows(positions: Array, taken: Array) -> Iterator[tuple[Array, Array, Pattern]]:
    """Sets of rows that differ only by a shift in the source: the rows, their shifts, the rest."""
    anchors = positions[np.arange(len(positions)), taken.argmax(axis=1)]
    relative = np.where(taken, positions - anchors[:, None], _ABSENT)
    left = np.flatnonzero(taken.any(axis=1))
    while len(left):
        first = left[0]
        is_alike = (relative[left] == relative[first]).all(axis=1)
        targets = np.flatnonzero(taken[first])
        yield left[is_alike], anchors[left[is_alike]], pattern_of(targets, relative[first, targets])
        left = left[~is_alike]
