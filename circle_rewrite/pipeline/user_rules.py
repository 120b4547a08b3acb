"""Loading the user's own rules."""

import importlib
import os
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from circle_rewrite.errors import UsageError
from circle_rewrite.rewrite import Pass, Rule
from circle_rewrite.rewrite.rules import Phase

USER_RULES = "user_rules"
RuleSource = Rule | Pass | str | Path


def user_passes(sources: Iterable[RuleSource]) -> list[Pass]:
    """One pass for all loose rules, and then the user's own passes, in their order."""
    found = list(dict.fromkeys(each for source in sources for each in _defined_by(source)))
    rules = [each for each in found if isinstance(each, Rule)]
    loose = Pass(USER_RULES, "The user's own rules.", Phase.RESOLVE, rules=rules)
    return [loose, *(each for each in found if isinstance(each, Pass))]


def _defined_by(source: RuleSource) -> list[Rule | Pass]:
    if isinstance(source, Rule | Pass):
        return [source]
    found = [each for each in _members(str(source)).values() if isinstance(each, Rule | Pass)]
    if not found:
        raise UsageError(f"{source}: it defines no @rule and no Pass")
    return found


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
