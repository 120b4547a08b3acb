"""Rewriting a model in memory."""

from collections.abc import Iterator
from typing import NamedTuple

from circle_rewrite.analysis.memory.arena import arena_bytes
from circle_rewrite.analysis.memory.model import REFERENCE
from circle_rewrite.analysis.memory.sizes import live_bytes
from circle_rewrite.edits.apply import apply_edits, finish_edits
from circle_rewrite.errors import RewriteError
from circle_rewrite.formats import stale_entries
from circle_rewrite.formats.files import collector_paused
from circle_rewrite.ir import Model, problems
from circle_rewrite.passes.circle.conversion import convert
from circle_rewrite.pipeline.budgets import hold_to_ram_budgets
from circle_rewrite.pipeline.compatibility import Compatibility
from circle_rewrite.pipeline.footprint import arena_map, cost_for, footprint
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.ram_limit import RamLimit, Terms
from circle_rewrite.pipeline.result import Result
from circle_rewrite.pipeline.user_rules import user_passes
from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.rewrite.pricing import Pricing
from circle_rewrite.targets import Target, blockers


class Replay(NamedTuple):
    """Rewriting is deterministic, so it can be repeated up to any point."""

    rewrites: int
    terms: Terms


def rewrite_model(
    model: Model, options: Options, *, format_name: str | None = None, replay: Replay | None = None
) -> Result:
    """Apply the options to the model, or repeat a part of an earlier run."""
    result = Result(operators_before=model.operator_counts(), source_names=model.source_names)
    target = options.loaded_target()
    result.before = footprint(model, target)
    result.live_bytes_before, result.arena_before = live_bytes(model.main), arena_of(model, options)
    if options.asks_for_edits:
        result.notes += apply_edits(model, options).notes
    if format_name:
        result.notes += convert(model, format_name)
    passes = options.selected_passes(model)
    if model.sealed:
        result.notes.append(f"the model is left as it is, because {model.sealed}")
    else:
        with collector_paused():
            _run(model, options, passes, result, replay)
    result.operators_after, result.after = model.operator_counts(), footprint(model, target)
    result.live_bytes_after, result.arena_after = live_bytes(model.main), arena_of(model, options)
    _note_consequences(result, model, passes)
    result.notes += _idle_requests(result, options, passes)
    if target:
        _hold_to_target(result, model, target, options)
        memory = target.cost.memory
        result.arena_map = arena_map(model, memory, options.ram_budget) if memory else None
    hold_to_ram_budgets(result, model, options)
    if options.asks_for_edits:
        finish_edits(model, options)
    return result


def _run(
    model: Model, options: Options, passes: list[Pass], result: Result, replay: Replay | None
) -> None:
    def attempt(pricing: Pricing) -> Session:
        session = Session(
            model,
            options.loaded_target(),
            replay.rewrites if replay else None,
            options=options,
            pricing=pricing,
        )
        compatibility = Compatibility(session, pricing.named)
        run_passes(session, passes)
        session.notes += compatibility.notes()
        return session

    limit = RamLimit(model, options, attempt)
    session, result.terms = (
        (limit.run_on(replay.terms), replay.terms) if replay else limit.best_run()
    )
    if session.rewrites and (problem := next(problems(model), None)):
        raise RewriteError(f"rewriting broke the graph: {problem}")
    result.rewrites, result.refusals = session.rewrites, session.misses()
    result.notes += session.notes
    result.checkpoints = session.checkpoints


def arena_of(model: Model, options: Options) -> int | None:
    if not options.target and options.max_arena is None:
        return None
    return arena_bytes(model, cost_for(model, options.loaded_target()).memory or REFERENCE)


def _hold_to_target(result: Result, model: Model, target: Target, options: Options) -> None:
    result.blockers = blockers(model, target)
    for blocker in result.blockers:
        if target.falls_back and not (blocker.culprit and target.too_new(blocker.culprit)):
            messages = result.failures if options.strict else result.notes
            messages.append(f"stays on the CPU: {blocker}")
        else:
            messages = result.notes if options.allow_partial else result.failures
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


def _idle_requests(result: Result, options: Options, passes: list[Pass]) -> Iterator[str]:
    """What the user asked for and got nothing of."""
    fired = {(rewrite.pass_name, rewrite.rule) for rewrite in result.rewrites}
    for own in user_passes(options.rules):
        for name in dict.fromkeys(rule.name for rule in own.rules):
            if (own.name, name) not in fired:
                yield f"warning: your rule {name} never fired; `explain --pass {own.name}` says why"
    for each in passes if not options.loaded_target() else ():
        is_idle = each.name in options.named_passes() and each.name not in result.rewrites_by_pass
        if each.needs_target and is_idle:
            yield f"warning: {each.name} only lowers what a target lacks, so it needs --target"
