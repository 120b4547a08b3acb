"""Offsets for blocks, such that blocks that live at the same time do not overlap."""

import heapq
import random
from collections.abc import Iterable, Mapping, Sequence

from circle_rewrite.memory.lifetimes import NEVER, Block
from circle_rewrite.memory.sizes import load_curve

Offsets = dict[Block, int]

_MOST_CONFLICTS = 2_000_000
"""Pairs of blocks that live together grow with the square of a graph's width."""
_SEARCH_EFFORT = 1_000_000
"""How many blocks and conflicts the search for a better layout may visit."""
_MOST_ROUNDS = 300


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
        return self._first_fit(sorted(free, key=lambda block: -block.size), dict(fixed))

    def search(self) -> Offsets:
        """The smallest layout found by placing, again and again, what stuck out earlier."""
        floor, chance = peak(self._blocks), random.Random(0)
        order = sorted(self._blocks, key=lambda block: (-block.size, block.first))
        best = offsets = self._first_fit(order, {})
        for _ in range(min(_SEARCH_EFFORT // (self._work + 1), _MOST_ROUNDS)):
            if extent(best) == floor:
                break
            too_high = [block for block in order if offsets[block] + block.size > floor]
            order = self._promoted(too_high, order, chance)
            offsets = self._first_fit(order, {})
            best = min(best, offsets, key=extent)
        return best

    def _promoted(
        self, chosen: list[Block], order: list[Block], chance: random.Random
    ) -> list[Block]:
        """Each chosen block moves in front of a random one of the earlier blocks that it meets."""
        rank = {block: float(position) for position, block in enumerate(order)}
        for block in filter(self._conflicts.__getitem__, chosen):
            rivals = [other for other in self._conflicts[block] if rank[other] < rank[block]]
            rival = rivals[int(chance.random() * len(rivals))] if rivals else block
            rank[block] = rank[rival] - 0.5
        return sorted(order, key=rank.__getitem__)

    def _first_fit(self, order: Iterable[Block], offsets: Offsets) -> Offsets:
        for block in order:
            offset = 0
            taken = [(offsets[b], b.size) for b in self._conflicts[block] if b in offsets]
            for start, size in sorted(taken):
                if start - offset >= block.size:
                    break
                offset = max(offset, start + size)
            offsets[block] = offset
        return offsets
