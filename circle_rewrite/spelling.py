"""Messages for names that the user got wrong."""

from collections.abc import Iterable


def nearest(name: str, known: Iterable[str], likeness: float = 0.5) -> list[str]:
    from difflib import get_close_matches

    return get_close_matches(name, list(known), n=3, cutoff=likeness)


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that there is no such name, and offer the nearest ones."""
    offers = " or ".join(map(repr, nearest(name, known)))
    return f"unknown {kind} {name!r}" + (f"; did you mean {offers}?" if offers else "")
