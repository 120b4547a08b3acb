"""The state of a match in progress. It is immutable, so backtracking leaves nothing behind."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from circle_rewrite.ir import Node, Value


class Match(NamedTuple):
    bindings: Mapping[Any, Any]
    """What each label stands for, and the value that each operator pattern matched."""
    removed: tuple[Node, ...] = ()
    kept: tuple[Node, ...] = ()
    leaves: tuple[Value, ...] = ()
    """The operands at the rim of the match."""
    complaints: tuple[str, ...] = ()
    max_mismatches: int = 0
    """How many complaints to put up with. Only the search for near misses has any."""

    @property
    def nodes(self) -> list[Node]:
        return list(dict.fromkeys(self.removed + self.kept))

    def bind(self, label: Hashable, bound: Any) -> Match:
        return Match({**self.bindings, label: bound}, *self[1:])

    def with_leaf(self, value: Value) -> Match:
        return Match(self.bindings, self.removed, self.kept, (*self.leaves, value), *self[4:])

    def with_node(self, node: Node, kept: bool) -> Match:
        if kept:
            return self._replace(kept=(*self.kept, node))
        return Match(self.bindings, (*self.removed, node), *self[2:])

    def despite(self, complaint: str, *subjects: Any) -> Iterator[Match]:
        """Go on as a near miss, unless that makes too many."""
        if len(self.complaints) < self.max_mismatches:
            yield self._replace(complaints=(*self.complaints, complaint.format(*subjects)))
