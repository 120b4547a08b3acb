"""Rewriting a model in memory."""

from circle_rewrite.conversion import convert
from circle_rewrite.edits.apply import apply_edits, finish_edits
from circle_rewrite.errors import RewriteError
from circle_rewrite.formats import stale_entries
from circle_rewrite.formats.files import collector_paused
from circle_rewrite.ir import Model, problems
from circle_rewrite.memory.arena import arena_bytes
from circle_rewrite.memory.sizes import live_bytes
from circle_rewrite.options import Options, pass_names
from circle_rewrite.passes import select_passes
from circle_rewrite.result import Result
from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.targets import Target, blockers
from circle_rewrite.targets.onert import stay_within_onert


def rewrite_model(
    model: Model, options: Options, *, format_name: str | None = None, limit: int | None = None
) -> Result:
    """Apply the options to the model. With a `limit`, stop after that many rewrites."""
    target = options.loaded_target()
    result = Result(operators_before=model.operator_counts(), source_names=model.source_names)
    result.live_bytes_before, result.arena_before = _memory(model, options)
    result.notes += apply_edits(model, options).notes
    if format_name:
        result.notes += convert(model, format_name)
    passes = [p for p in options.selected_passes(target) if p.only_format in (None, model.format)]
    session = Session(
        model, target.objection if target else None, limit, result.rewrites, result.notes
    )
    if not target and options.passes is None:
        named = select_passes(pass_names(options.enable))
        stay_within_onert(session, [each.name for each in named])
    if model.sealed:
        session.note(f"the model is left as it is, because {model.sealed}")
    else:
        with collector_paused():
            run_passes(session, passes)
    if session.rewrites and (problem := next(problems(model), None)):
        raise RewriteError(f"rewriting broke the graph: {problem}")
    result.operators_after, result.refusals = model.operator_counts(), session.misses()
    result.live_bytes_after, result.arena_after = _memory(model, options)
    _note_consequences(result, model, passes)
    if target:
        _hold_to_target(result, model, target, options.allow_partial)
    finish_edits(model, options)
    return result


def _memory(model: Model, options: Options) -> tuple[list[int], int | None]:
    needs_arena = options.target or options.max_arena is not None
    return live_bytes(model.main), arena_bytes(model) if needs_arena else None


def _hold_to_target(result: Result, model: Model, target: Target, allow_partial: bool) -> None:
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
