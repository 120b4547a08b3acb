"""The rule library. Every `Pass` that a module of this package defines is found by its name."""

import importlib
import pkgutil
from collections.abc import Iterable
from functools import cache

from circle_rewrite.errors import UsageError
from circle_rewrite.rewrite import Pass
from circle_rewrite.spelling import unknown


@cache
def all_passes() -> dict[str, Pass]:
    """In the order that they run: by phase, then by module, then as the module defines them."""
    found: dict[Pass, None] = {}
    for module in pkgutil.walk_packages(__path__, __name__ + "."):
        members = vars(importlib.import_module(module.name)).values()
        found.update(dict.fromkeys(member for member in members if isinstance(member, Pass)))
    passes = {each.name: each for each in sorted(found, key=lambda each: each.phase)}
    assert len(passes) == len(found), "two passes have the same name"
    return passes


def select_passes(
    names: Iterable[str] | None = None, enable: Iterable[str] = (), disable: Iterable[str] = ()
) -> list[Pass]:
    """The named passes, or the default ones, plus `enable` and minus `disable`."""
    passes = all_passes()
    chosen = (
        {name for name, each in passes.items() if each.default}
        if names is None
        else _expanded(names)
    )
    chosen = (chosen | _expanded(enable)) - _expanded(disable)
    chosen -= {undoing for name in chosen for undoing in passes[name].excludes}
    return [each for name, each in passes.items() if name in chosen]


def _expanded(names: Iterable[str]) -> set[str]:
    passes, expanded = all_passes(), set()
    for name in names:
        if name not in passes:
            raise UsageError(unknown("pass", name, passes))
        expanded |= {name} | _expanded(passes[name].includes)
    return expanded
