"""Limits that fail a build."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from circle_rewrite.options import Options
from circle_rewrite.result import Result


def overruns(result: Result, options: Options) -> Iterator[str]:
    sizes = {
        "file": (result.bytes_after, options.max_bytes),
        "arena": (result.arena_after, options.max_arena),
    }
    for what, (size, budget) in sizes.items():
        if size is not None and budget is not None and size > budget:
            yield f"the {what} takes {size:,} bytes, over the budget of {budget:,}"
    for kind, count in result.operators_after.items():
        if any(fnmatchcase(kind.upper(), each.upper()) for each in options.forbidden_operators):
            yield f"the operator {kind} is forbidden, and the model has {count}"
