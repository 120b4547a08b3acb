"""Rewriting for a device where memory counts for more than operators do.

A rule that saves an operator can keep a tensor alive for longer, and no rule can see that. So the
arena is compared afterwards, and the passes that raised it are left out of a second attempt.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from circle_rewrite.formats import load
from circle_rewrite.options import Options, pass_names
from circle_rewrite.passes import all_passes
from circle_rewrite.passes.memory import plan_memory, reorder_for_memory
from circle_rewrite.pipeline.models import Attempt, attempt
from circle_rewrite.result import Result
from circle_rewrite.targets import blockers


def rewrite_frugally(source: Path, options: Options, format_name: str | None) -> Attempt:
    """For a target that plans memory, a model that ran before never gets a larger arena."""
    first, target = attempt(source, options, format_name), options.loaded_target()
    is_comparable = target and plan_memory.name in target.passes and not options.changes_interface
    if not (target and is_comparable and _grew(first.result)) or blockers(load(source), target):
        return first
    for what, fewer in _fewer_passes(options, first.result):
        second = attempt(source, fewer, format_name)
        if not _grew(second.result) and not second.result.blockers:
            size = first.result.arena_after
            second.result.notes.append(f"left out {what}: the arena would take {size:,} bytes")
            return second
    return first


def _grew(result: Result) -> bool:
    return (result.arena_after or 0) > (result.arena_before or 0)


def _fewer_passes(options: Options, result: Result) -> Iterator[tuple[str, Options]]:
    for name in result.rewrites_by_pass:
        each = all_passes().get(name)
        if each and (each.default or each is reorder_for_memory):
            yield name, replace(options, disable=[*pass_names(options.disable), name])
    yield "the default passes", replace(options, passes=[])
