"""The result of `diff`, as lines and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

_MARKS = {"added": "+", "removed": "-", "changed": "!"}
_LONGEST_NAME = 60


class Detail(NamedTuple):
    what: str
    before: Any = None
    after: Any = None
    text: str = ""
    """In the place of the two values, where they are too many to show."""
    figures: Mapping[str, Any] = {}

    def __str__(self) -> str:
        shown = ("none" if each is None else each for each in (self.before, self.after))
        return f"{self.what}: {self.text}" if self.text else "{} {} -> {}".format(self.what, *shown)

    def as_json(self) -> dict[str, Any]:
        values = {"text": self.text} if self.text else {"before": self.before, "after": self.after}
        return {"what": self.what, **values, **self.figures}


class Change(NamedTuple):
    kind: Literal["added", "removed", "changed"]
    part: str
    """An operator's kind, or input, output, signature, subgraph, metadata, file or format."""
    name: str
    details: Sequence[Detail] = ()
    subgraph: int = 0

    def __str__(self) -> str:
        half = _LONGEST_NAME // 2
        is_long = len(self.name) > _LONGEST_NAME + 3
        name = f"{self.name[:half]}...{self.name[-half:]}" if is_long else self.name
        place = f" in subgraph {self.subgraph}" if self.subgraph else ""
        head = f"{_MARKS[self.kind]} {self.part}{f' {name!r}' if name else ''}{place}"
        return f"{head}: {'; '.join(map(str, self.details))}" if self.details else head


class Totals(NamedTuple):
    ram_bytes: int
    flash_bytes: int
    macs: int
    cost: int
    unit: str


@dataclass(frozen=True)
class Diff:
    changes: list[Change]
    before: Totals
    after: Totals

    def __bool__(self) -> bool:
        return bool(self.changes)

    def lines(self) -> Iterator[str]:
        """One for each change, and one for the totals if those changed too."""
        yield from map(str, self.changes)
        if self.changes and self.before != self.after:
            units = {"RAM": " bytes", "flash": " bytes", "MACs": "", "cost": f" {self.after.unit}"}
            figures = zip(units.items(), self.before[:4], self.after[:4], strict=True)
            yield "; ".join(f"{name} {_step(old, new, unit)}" for (name, unit), old, new in figures)

    def as_json(self) -> dict[str, Any]:
        changes = [
            each._asdict() | {"details": [detail.as_json() for detail in each.details]}
            for each in self.changes
        ]
        totals = {"before": self.before._asdict(), "after": self.after._asdict()}
        return {"differ": bool(self), "changes": changes, **totals}


def _step(old: int, new: int, unit: str) -> str:
    if old == new:
        return f"{new:,}{unit}"
    return f"{old:,} -> {new:,}{unit}" + (f" ({new / old - 1:+.1%})" if old else "")
