"""Rewriting a model in memory."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from circle_rewrite.errors import Error, RewriteError
from circle_rewrite.formats import load, stale_entries
from circle_rewrite.formats.files import collector_paused
from circle_rewrite.ir import Model, problems
from circle_rewrite.memory.sizes import live_bytes
from circle_rewrite.options import Options, pass_names
from circle_rewrite.passes import select_passes
from circle_rewrite.result import Result
from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.rewrite.driver import run_passes

if TYPE_CHECKING:
    from circle_rewrite.targets import Target


class Attempt(NamedTuple):
    model: Model
    result: Result
    options: Options
    """Those that give this result, with which it can be replayed."""


def attempt(source: Path, options: Options, format_name: str | None) -> Attempt:
    model = load(source)
    try:
        return Attempt(model, rewrite_model(model, options, format_name=format_name), options)
    except Error as error:
        raise type(error)(f"{source}: {error}") from error


def rewrite_model(
    model: Model, options: Options, *, format_name: str | None = None, limit: int | None = None
) -> Result:
    """Apply the options to the model. With a `limit`, stop after that many rewrites."""
    result = Result(operators_before=model.operator_counts(), source_names=model.source_names)
    result.live_bytes_before, result.arena_before = live_bytes(model.main), _arena(model, options)
    if options.asks_for_edits:
        from circle_rewrite.edits.apply import apply_edits, finish_edits

        result.notes += apply_edits(model, options).notes
    if format_name:
        from circle_rewrite.conversion import convert

        result.notes += convert(model, format_name)
    target, passes = options.loaded_target(), options.selected_passes(model)
    session = Session(
        model, target.objection if target else None, limit, result.rewrites, result.notes
    )
    if model.format == "circle" and not target and options.passes is None:
        from circle_rewrite.targets.onert import stay_within_onert

        named = select_passes(pass_names(options.enable))
        stay_within_onert(session, [each.name for each in named])
    _run(session, passes)
    result.operators_after, result.refusals = model.operator_counts(), session.misses()
    result.live_bytes_after, result.arena_after = live_bytes(model.main), _arena(model, options)
    _note_consequences(result, model, passes)
    if target:
        _hold_to_target(result, model, target, options.allow_partial)
    if options.asks_for_edits:
        finish_edits(model, options)
    return result


def _run(session: Session, passes: list[Pass]) -> None:
    model = session.model
    if model.sealed:
        session.note(f"the model is left as it is, because {model.sealed}")
        return
    with collector_paused():
        run_passes(session, passes)
    if session.rewrites and (problem := next(problems(model), None)):
        raise RewriteError(f"rewriting broke the graph: {problem}")


def _arena(model: Model, options: Options) -> int | None:
    if not options.target and options.max_arena is None:
        return None
    from circle_rewrite.memory.arena import arena_bytes

    return arena_bytes(model)


def _hold_to_target(result: Result, model: Model, target: "Target", allow_partial: bool) -> None:
    from circle_rewrite.targets import blockers

    result.blockers = blockers(model, target)
    for blocker in result.blockers:
        if target.falls_back:
            result.notes.append(f"stays on the CPU: {blocker}")
        else:
            messages = result.notes if allow_partial else result.failures
            messages.append(f"{target.name} cannot run {blocker}" if blocker.kind else str(blocker))


def _note_consequences(result: Result, model: Model, passes: list[Pass]) -> None:
    fired = result.rewrites_by_pass
    for each in (each for each in passes if each.name in fired):
        result.changes_interface |= each.changes_interface
        if each.marks:
            result.notes.append(f"{each.name}: {', '.join(each.marks)}")
        if each.tolerance is not None:
            result.tolerance = max(result.tolerance or 0, each.tolerance)
    telling = {each.name for each in passes if each.notes_refusals}
    for miss in result.refusals:
        if miss.pass_name in telling:
            result.notes.append(f"{miss.kind} {miss.node!r} stays: {miss.reason}")
    for entry in stale_entries(model):
        result.notes.append(f"dropped the metadata {entry.name}, which no longer fits the graph")
