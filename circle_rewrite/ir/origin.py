"""Which operators of the input file a node came from."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator


class Origin:
    """A set of operator numbers, counted through the whole file.

    A union only links its parts, so merging a chain of n operators costs O(n), not O(n²).
    """

    __slots__ = ("_parts",)

    def __init__(self, *parts: int | Origin) -> None:
        self._parts = parts

    def __bool__(self) -> bool:
        return bool(self._parts)

    def __iter__(self) -> Iterator[int]:
        return iter(self.numbers()[0])

    def numbers(self, effort: float = math.inf) -> tuple[list[int], bool]:
        """The numbers in order, and whether `effort` steps were enough to find them all."""
        numbers: set[int] = set()
        seen = {self}
        pending = deque([self])
        while pending and len(seen) - len(pending) < effort:
            for part in pending.popleft()._parts:
                if isinstance(part, int):
                    numbers.add(part)
                elif part not in seen:
                    seen.add(part)
                    pending.append(part)
        return sorted(numbers), not pending


NO_ORIGIN = Origin()
