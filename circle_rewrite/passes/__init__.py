"""The rule library. Every `Pass` that a module of this package defines is found by its name."""

import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from types import ModuleType

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Model
from circle_rewrite.rewrite import Pass
from circle_rewrite.spelling import unknown

_ON_REQUEST = frozenset({
    "broadcast_constants", "circle", "cleanup.gather_guard", "folding.unpacking",
    "kernels.mirror_pad", "linear.batchnorm", "linear.gelu", "lowering", "lstm", "memory", "nchw",
    "quantized.prelu", "quantized.rounding", "single_batch", "spelled.decompositions",
})  # fmt: skip
"""These hold no default pass for .tflite, so a plain run saves the time to import them."""


def all_passes() -> dict[str, Pass]:
    """In the order that they run: by phase, then by module, then as the module defines them."""
    return _passes_outside(frozenset())


def select_passes(
    names: Sequence[str] | None = None,
    enable: Sequence[str] = (),
    disable: Sequence[str] = (),
    model: Model | None = None,
) -> list[Pass]:
    """The named passes, or the default ones, plus `enable` and minus `disable`.

    With a `model`, those that cannot apply to it may be left out.
    """
    if model and model.format == "tflite" and not (names or enable or disable):
        has_custom = any(node.op.is_custom for node in model.nodes())
        passes = _passes_outside(_ON_REQUEST if has_custom else _ON_REQUEST | {"custom"})
    else:
        passes = all_passes()
    chosen = (
        {name for name, each in passes.items() if each.default}
        if names is None
        else expanded(names)
    )
    chosen = (chosen | expanded(enable)) - expanded(disable)
    chosen -= {undoing for name in chosen for undoing in passes[name].excludes}
    if model:
        chosen = {name for name in chosen if passes[name].only_format in (None, model.format)}
    return [each for name, each in passes.items() if name in chosen]


def expanded(names: Iterable[str]) -> set[str]:
    """The names and those that they include. Raises UsageError for one that no pass has."""
    found = set()
    for name in names:
        if name not in (passes := all_passes()):
            raise UsageError(unknown("pass", name, passes))
        found |= {name} | expanded(passes[name].includes)
    return found


@cache
def _passes_outside(skipped: frozenset[str]) -> dict[str, Pass]:
    found: dict[Pass, None] = {}
    for module in _modules(__name__, {f"{__name__}.{name}" for name in skipped}):
        members = vars(module).values()
        found.update(dict.fromkeys(member for member in members if isinstance(member, Pass)))
    passes = {each.name: each for each in sorted(found, key=lambda each: each.phase)}
    assert len(passes) == len(found), "two passes have the same name"
    return passes


def _modules(name: str, skipped: set[str]) -> Iterator[ModuleType]:
    yield (module := importlib.import_module(name))
    for folder in vars(module).get("__path__", ()):
        for stem in sorted(entry.removesuffix(".py") for entry in os.listdir(folder)):
            if stem.isidentifier() and stem[0] != "_" and f"{name}.{stem}" not in skipped:
                yield from _modules(f"{name}.{stem}", skipped)
