"""Offsets in the arena for buffers whose rows come and go one by one.

In address and time such a buffer is a staircase, so a result can grow into the rows that its
operand has left. The interpreter's planner compares rectangles, and would need one for each row.
Here each pair of buffers is reduced once to the range of distances at which they would collide.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array

_MOST_STAIRS = 128
_EFFORT = 400_000
"""How many pairs of buffers the search may look at."""
_MOST_ROUNDS = 400


class Buffer(NamedTuple):
    pitch: int
    alignment: int
    born: Array
    dies: Array
    """For each row, the first and the last time at which it is needed."""

    @property
    def size(self) -> int:
        return self.pitch * len(self.born)


class _Stairs(NamedTuple):
    starts: Array
    stops: Array
    born: Array
    dies: Array


_Collisions = list[list[tuple[int, int, int]]]
"""For each buffer: another, and the open range of offsets from that one which is barred."""


def place(buffers: Sequence[Buffer], floor: int) -> tuple[list[int], int]:
    """The offsets and their extent. The search ends early if it reaches `floor`.

    Buffers take the lowest free offset, one after the other. From each of a few plain orders, the
    search again and again lets what stuck out go before one of the buffers that it met.
    """
    collisions, chance = _collisions(buffers), random.Random(0)
    sizes = np.array([buffer.size for buffer in buffers], int)
    born = np.array([buffer.born.min() for buffer in buffers], int)
    ages = np.array([buffer.dies.max() for buffer in buffers], int) - born + 1
    keys = [-sizes, -born, -sizes * ages, -ages, born]
    work = len(buffers) + sum(map(len, collisions))
    best: tuple[list[int], int] | None = None
    for key in keys:
        order = np.argsort(key, kind="stable").tolist()
        for turn in range(1 + min(_MOST_ROUNDS, _EFFORT // (work + 1)) // len(keys)):
            offsets = _first_fit(order, buffers, collisions)
            tops = sizes + offsets
            extent = int(tops.max(initial=0))
            if not best or extent < best[1]:
                best = offsets, extent
            if extent <= floor:
                return best
            # Mostly only the highest, which disturbs the rest least.
            ranks = {own: float(rank) for rank, own in enumerate(order)}
            for own in np.flatnonzero(tops > (extent - 1 if turn % 4 else floor)).tolist():
                if earlier := [ranks[i] for i, _, _ in collisions[own] if ranks[i] < ranks[own]]:
                    ranks[own] = earlier[int(chance.random() * len(earlier))] - 0.5
            order.sort(key=ranks.__getitem__)
    assert best
    return best


def _first_fit(order: list[int], buffers: Sequence[Buffer], collisions: _Collisions) -> list[int]:
    offsets = [-1] * len(order)
    for own in order:
        start, alignment = 0, buffers[own].alignment
        barred = [
            (offsets[i] + a, offsets[i] + b) for i, a, b in collisions[own] if offsets[i] >= 0
        ]
        for low, high in sorted(barred):
            if low >= start:
                break
            start = max(start, -(-high // alignment) * alignment)
        offsets[own] = start
    return offsets


def _collisions(buffers: Sequence[Buffer]) -> _Collisions:
    stairs = [_stairs(buffer) for buffer in buffers]
    spans = [(int(each.born.min()), int(each.dies.max())) for each in stairs]
    found: _Collisions = [[] for _ in buffers]
    alive: list[int] = []
    for own in sorted(range(len(buffers)), key=spans.__getitem__):
        alive = [other for other in alive if spans[other][1] >= spans[own][0]]
        for other in alive:
            a, b = stairs[other], stairs[own]
            in_a, in_b = np.nonzero((a.born[:, None] <= b.dies) & (b.born <= a.dies[:, None]))
            if len(in_a):
                low = int((a.starts[in_a] - b.stops[in_b]).min())
                high = int((a.stops[in_a] - b.starts[in_b]).max())
                found[own].append((other, low, high))
                found[other].append((own, -high, -low))
        alive.append(own)
    return found


def _stairs(buffer: Buffer) -> _Stairs:
    rows = len(buffer.born)
    firsts = np.arange(0, rows, -(-rows // _MOST_STAIRS))
    return _Stairs(
        firsts * buffer.pitch,
        np.append(firsts[1:], rows) * buffer.pitch,
        np.minimum.reduceat(buffer.born, firsts),
        np.maximum.reduceat(buffer.dies, firsts),
    )
