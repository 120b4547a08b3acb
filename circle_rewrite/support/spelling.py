"""Messages for names that the user got wrong."""

from collections.abc import Iterable

from circle_rewrite.errors import UsageError


def nearest(name: str, names: Iterable[str], likeness: float = 0.5) -> list[str]:
    from difflib import get_close_matches  # Only a wrong call needs it.

    return get_close_matches(name, list(names), n=3, cutoff=likeness)


def unknown(kind: str, name: str, names: Iterable[str]) -> str:
    """Say that there is no such name, and offer the nearest ones."""
    offers = " or ".join(map(repr, nearest(name, names)))
    return f"unknown {kind} {name!r}" + (f"; did you mean {offers}?" if offers else "")


def known(kind: str, name: str, names: Iterable[str]) -> str:
    """The name, if it is one of `names`. Raises UsageError otherwise."""
    if name not in names:
        raise UsageError(unknown(kind, name, names))
    return name
