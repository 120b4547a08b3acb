"""The cheapest way to make many yes-or-no choices that depend on each other: a minimum cut."""

from collections import deque
from collections.abc import Iterator

NO, YES = 0, 1
"""Two choices that are already made. They are the source and the sink of the network."""


class Choices:
    def __init__(self) -> None:
        self._capacity: list[dict[int, int]] = [{}, {}]

    def new(self) -> int:
        self._capacity.append({})
        return len(self._capacity) - 1

    def charge(self, cost: int, if_no: int = NO, if_yes: int = YES) -> None:
        """Add a cost that is due when the one choice is no and the other is yes."""
        if cost > 0 and if_no != if_yes:
            self._capacity[if_no][if_yes] = self._capacity[if_no].get(if_yes, 0) + cost
            self._capacity[if_yes].setdefault(if_no, 0)

    def solve(self) -> set[int]:
        """The choices that are yes in every cheapest answer. This uses the charges up.

        Push-relabel moves all flow along a chain in one wave, where augmenting paths would walk
        the chain once for each of its links.
        """
        excess = [0] * len(self._capacity)
        for choice, amount in self._capacity[NO].items():
            excess[choice] = amount
        while True:
            heights = self._distances_to_sink()
            reaching = [c for c, height in enumerate(heights) if 0 < height < len(heights)]
            active = sorted((c for c in reaching if excess[c]), key=heights.__getitem__)
            if not active:
                return set(reaching)
            self._push(deque(reversed(active)), heights, excess)

    def _distances_to_sink(self) -> list[int]:
        capacity, unreached = self._capacity, len(self._capacity)
        heights = [unreached] * unreached
        heights[YES] = 0
        queue = [YES]
        for choice in queue:
            for other in capacity[choice]:
                if heights[other] == unreached and other != NO and capacity[other][choice]:
                    heights[other] = heights[choice] + 1
                    queue.append(other)
        return heights

    def _push(self, active: deque[int], heights: list[int], excess: list[int]) -> None:
        """Discharge choices in turn, until the heights are worth measuring again."""
        relabels = unreached = len(heights)
        while active and relabels:
            choice = active.popleft()
            active.extend(c for c in self._discharge(choice, heights, excess) if c != YES)
            if excess[choice]:
                relabels -= 1
                open_to = (heights[c] for c, room in self._capacity[choice].items() if room)
                heights[choice] = min(open_to, default=unreached) + 1
                if heights[choice] < unreached:
                    active.append(choice)

    def _discharge(self, choice: int, heights: list[int], excess: list[int]) -> Iterator[int]:
        """Push downhill, and yield the choices that had no excess before."""
        edges = self._capacity[choice]
        for other, room in edges.items():
            if room and heights[other] == heights[choice] - 1:
                amount = min(room, excess[choice])
                edges[other] -= amount
                self._capacity[other][choice] += amount
                excess[choice] -= amount
                excess[other] += amount
                if excess[other] == amount:
                    yield other
                if not excess[choice]:
                    return
