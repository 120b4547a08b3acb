"""The rule library. Every `Pass` that a module of this package defines is found by its name."""

import importlib
import pkgutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from types import ModuleType

from circle_rewrite.errors import UsageError
from circle_rewrite.rewrite import Pass
from circle_rewrite.spelling import unknown

_ON_REQUEST = (
    "broadcast_constants",
    "circle",
    "lowering",
    "lstm",
    "memory",
    "nchw",
    "single_batch",
)
"""These hold no default pass for .tflite, so a plain run saves the time to import them."""


def all_passes() -> dict[str, Pass]:
    """In the order that they run: by phase, then by module, then as the module defines them."""
    return _passes_outside(())


@cache
def _passes_outside(families: tuple[str, ...]) -> dict[str, Pass]:
    found: dict[Pass, None] = {}
    for module in _modules(sys.modules[__name__], families):
        members = vars(module).values()
        found.update(dict.fromkeys(member for member in members if isinstance(member, Pass)))
    passes = {each.name: each for each in sorted(found, key=lambda each: each.phase)}
    assert len(passes) == len(found), "two passes have the same name"
    return passes


def _modules(package: ModuleType, skipped: tuple[str, ...] = ()) -> Iterator[ModuleType]:
    for _, name, is_package in pkgutil.iter_modules(package.__path__):
        if name not in skipped:
            yield (module := importlib.import_module(f"{package.__name__}.{name}"))
            yield from _modules(module) if is_package else ()


def select_passes(
    names: Sequence[str] | None = None,
    enable: Sequence[str] = (),
    disable: Sequence[str] = (),
    format_name: str | None = None,
) -> list[Pass]:
    """The named passes, or the default ones, plus `enable` and minus `disable`.

    With a `format_name`, those that only serve another format are left out.
    """
    is_plain = format_name == "tflite" and not (names or enable or disable)
    passes = _passes_outside(_ON_REQUEST) if is_plain else all_passes()
    chosen = (
        {name for name, each in passes.items() if each.default}
        if names is None
        else _expanded(names)
    )
    chosen = (chosen | _expanded(enable)) - _expanded(disable)
    chosen -= {undoing for name in chosen for undoing in passes[name].excludes}
    if format_name:
        chosen = {name for name in chosen if passes[name].only_format in (None, format_name)}
    return [each for name, each in passes.items() if name in chosen]


def _expanded(names: Iterable[str]) -> set[str]:
    expanded = set()
    for name in names:
        if name not in (passes := all_passes()):
            raise UsageError(unknown("pass", name, passes))
        expanded |= {name} | _expanded(passes[name].includes)
    return expanded
