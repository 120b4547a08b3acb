"""Loading the user's own rules."""

import importlib
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from circle_rewrite.errors import UsageError
from circle_rewrite.rewrite import Rule


def load_rules(source: Rule | str | Path) -> list[Rule]:
    """A rule itself, or all that a .py file or an importable module defines, in their order."""
    if isinstance(source, Rule):
        return [source]
    rules = [member for member in _members(str(source)).values() if isinstance(member, Rule)]
    if not rules:
        raise UsageError(f"{source}: it defines no @rule")
    return rules


def file_of(source: str | Path) -> Path:
    return Path(_members(str(source))["__file__"])


def _members(source: str) -> dict[str, Any]:
    try:
        if source.endswith(".py"):
            if (folder := str(Path(source).absolute().parent)) not in sys.path:
                sys.path.append(folder)  # As for a script, so that it can import its neighbours.
            return _executed(os.path.abspath(source), Path(source).read_bytes())
        return vars(importlib.import_module(source))
    except Exception as error:  # It is the user's code, and may fail in any way.
        raise UsageError(f"{source}: cannot load its rules: {error}") from error


@cache
def _executed(file: str, code: bytes) -> dict[str, Any]:
    """Like an import it runs once, but again after the file was edited."""
    members = {"__name__": __name__, "__file__": file}
    exec(compile(code, file, "exec"), members)
    return members
