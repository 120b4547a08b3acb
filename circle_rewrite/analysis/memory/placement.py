"""Offsets for blocks, such that blocks that live at the same time do not overlap."""

import heapq
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from circle_rewrite.analysis.memory.sizes import load_curve

NEVER = -1


@dataclass(eq=False, slots=True)
class Block:
    """Bytes that are needed from step `first` to step `last`, both included."""

    size: int
    first: int = NEVER
    last: int = NEVER
    inset: int = 0
    """How far into its cluster it lies."""

    @property
    def span(self) -> tuple[int, int, int]:
        """For `load_curve`. What nothing creates is there from the start."""
        return self.size, max(self.first, 0), self.last


Offsets = dict[Block, int]
Cluster = tuple[Block, ...]
"""Blocks that keep their distances, each with a lifetime of its own."""

_MOST_CONFLICTS = 2_000_000
"""Pairs of blocks that live together grow with the square of a graph's width."""
_SEARCH_EFFORT = 600_000
"""How many blocks and conflicts the search for a better layout may visit."""
_MOST_ROUNDS = 600
_FIRST_ORDERS: list[Callable[[Cluster], tuple[int, int]]] = [
    lambda each: (-sum(b.size for b in each), each[0].first),
    lambda each: (-sum(b.size * (b.last - b.first + 1) for b in each), each[0].first),
    lambda each: (min(b.first for b in each) - max(b.last for b in each), -each[0].size),
]


class TooWide(Exception):
    """So many blocks live together that placing them would take quadratic time."""


def extent(offsets: Mapping[Block, int]) -> int:
    return max((offset + block.size for block, offset in offsets.items()), default=0)


def peak(blocks: Sequence[Block]) -> int:
    """No layout is smaller than this."""
    steps = 1 + max((block.last for block in blocks), default=0)
    unused = sum(block.size for block in blocks if block.first == NEVER)
    return max([unused, *load_curve((block.span for block in blocks), steps)])


class Placer:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks
        self._conflicts: dict[Block, list[Block]] = {}
        self._work = len(blocks)
        live: list[tuple[int, int, Block]] = []
        for number, block in enumerate(sorted(blocks, key=lambda block: block.first)):
            while live and live[0][0] < block.first:
                heapq.heappop(live)
            self._work += len(live)
            if self._work > _MOST_CONFLICTS + len(blocks):
                raise TooWide
            self._conflicts[block] = [other for _, _, other in live]
            for other in self._conflicts[block]:
                self._conflicts[other].append(block)
            heapq.heappush(live, (block.last, number, block))

    def greedy(self, fixed: Mapping[Block, int]) -> Offsets:
        """The runtime's planner: around the fixed blocks, the largest first, later ones first."""
        free = [block for block in reversed(self._blocks) if block not in fixed]
        return self._first_fit(zip(sorted(free, key=lambda block: -block.size)), dict(fixed))

    def search(self, clusters: Sequence[Cluster], earlier: Mapping[Block, int]) -> Offsets:
        """The smallest layout found by placing, again and again, what stuck out earlier.

        It is no larger than the `earlier` offsets, if those still hold.
        """
        floor, chance = peak(self._blocks), random.Random(0)
        best = self._first_fit(sorted(clusters, key=lambda each: earlier.get(each[0], math.inf)))
        starts = list(product(_FIRST_ORDERS, (self._first_fit, self._bottom_up)))
        rounds = min(_SEARCH_EFFORT // (self._work + 1), _MOST_ROUNDS) // len(starts)
        for key, place in starts:
            order = sorted(clusters, key=key)
            for turn in range(rounds + 1):
                if extent(best) == floor:
                    return best
                offsets = place(order)
                best = min(best, offsets, key=extent)
                # Mostly only the highest, which disturbs the rest least.
                level = extent(offsets) - 1 if turn % 4 else floor
                too_high = [c for c in order if any(offsets[b] + b.size > level for b in c)]
                order = self._promoted(too_high, order, chance)
        return best

    def _bottom_up(self, order: Sequence[Cluster]) -> Offsets:
        """Always the cluster that can lie lowest on those before. The order only breaks ties."""
        rank = {block: position for position, each in enumerate(order) for block in each}
        heights, offsets = [0] * len(order), {}
        waiting = [(0, position) for position in range(len(order))]
        while waiting:
            start, position = heapq.heappop(waiting)
            if heights[position] > start:
                heapq.heappush(waiting, (heights[position], position))
                continue
            for own in order[position]:
                offsets[own] = start + own.inset
                for other in self._conflicts[own]:
                    if (height := offsets[own] + own.size - other.inset) > heights[rank[other]]:
                        heights[rank[other]] = height
        return offsets

    def _promoted(
        self, chosen: list[Cluster], order: list[Cluster], chance: random.Random
    ) -> list[Cluster]:
        """Each chosen cluster moves before a random one of the earlier ones that it meets."""
        rank = {block: float(position) for position, each in enumerate(order) for block in each}
        for cluster in chosen:
            if met := [rank[other] for block in cluster for other in self._conflicts[block]]:
                rivals = [position for position in met if position < rank[cluster[0]]]
                rival = rivals[int(chance.random() * len(rivals))] if rivals else rank[cluster[0]]
                rank.update(dict.fromkeys(cluster, rival - 0.5))
        return sorted(order, key=lambda cluster: rank[cluster[0]])

    def _first_fit(self, order: Iterable[Cluster], fixed: Offsets | None = None) -> Offsets:
        offsets = fixed or {}
        for cluster in order:
            start = 0
            barred = [
                (offsets[other] - own.inset - own.size, offsets[other] + other.size - own.inset)
                for own in cluster
                for other in self._conflicts[own]
                if other in offsets
            ]
            for low, high in sorted(barred):
                if low >= start:
                    break
                start = max(start, high)
            for own in cluster:
                offsets[own] = start + own.inset
        return offsets
