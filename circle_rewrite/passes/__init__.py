"""The rule library. `manifest.py` lists every pass; this module loads and selects them."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module

from circle_rewrite.errors import UsageError
from circle_rewrite.passes.manifest import MANIFEST
from circle_rewrite.rewrite import Pass
from circle_rewrite.support.spelling import unknown

_ENTRIES = {entry.name: (phase, entry) for phase, entries in MANIFEST.items() for entry in entries}


def all_passes() -> dict[str, Pass]:
    """In the order that they run."""
    return {name: load_pass(name) for name in _ENTRIES}


@cache
def load_pass(name: str) -> Pass:
    """Raises UsageError for a name that no pass has."""
    if name not in _ENTRIES:
        raise UsageError(unknown("pass", name, _ENTRIES))
    phase, entry = _ENTRIES[name]
    paths = [f"{__name__}.{module}" for module in entry.modules]
    members = [member for path in paths for member in vars(import_module(path)).values()]
    found = next(each for each in members if isinstance(each, Pass) and each.name == name)
    found.phase, found.default, found.keeps = phase, entry.default, entry.keeps
    # Circle's own operators are made as ONE makes them, for the stored sizes.
    found.allows_resizing = entry.default and not found.only_format
    # Rules are added as their modules load, and another pass may have loaded one first.
    found.rules.sort(key=lambda rule: paths.index(rule.replacement.__module__))
    return found


def select_passes(
    names: Sequence[str] | None = None, enable: Sequence[str] = (), disable: Sequence[str] = ()
) -> list[Pass]:
    """The named passes, or the default ones, plus `enable` and minus `disable`."""
    defaults = {name for name, (_, entry) in _ENTRIES.items() if entry.default}
    chosen = (defaults if names is None else expanded(names)) | expanded(enable)
    chosen -= expanded(disable)
    chosen -= {undoing for name in chosen for undoing in load_pass(name).excludes}
    return [load_pass(name) for name in _ENTRIES if name in chosen]


def expanded(names: Iterable[str]) -> set[str]:
    """The names and those that they include. Raises UsageError for one that no pass has."""
    return {found for name in names for found in (name, *expanded(load_pass(name).includes))}
