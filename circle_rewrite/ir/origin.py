"""Which operators of the input file a node came from."""

from __future__ import annotations

from collections.abc import Iterator


class Origin:
    """A set of operator numbers, counted through the whole file.

    A union only links its parts, so merging a chain of n operators costs O(n), not O(n²).
    """

    __slots__ = ("_parts",)

    def __init__(self, *parts: int | Origin) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[int]:
        numbers: set[int] = set()
        seen = {self}
        pending = [self]
        while pending:
            for part in pending.pop()._parts:
                if isinstance(part, int):
                    numbers.add(part)
                elif part not in seen:
                    seen.add(part)
                    pending.append(part)
        return iter(sorted(numbers))


NO_ORIGIN = Origin()
