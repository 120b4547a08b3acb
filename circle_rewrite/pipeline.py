"""The main job: rewrite a model, verify it, write it."""

from pathlib import Path
from typing import Any

from circle_rewrite.atomic import staging
from circle_rewrite.errors import RewriteError
from circle_rewrite.formats import StrPath, load, stale_entries
from circle_rewrite.formats.files import collector_paused, naming, write_new
from circle_rewrite.ir import Model, problems
from circle_rewrite.options import Options
from circle_rewrite.passes import select_passes
from circle_rewrite.result import Result
from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.rewrite.explain import near_misses
from circle_rewrite.rewrite.trace import Miss
from circle_rewrite.verification import verify


def optimize(model: Model, **options: Any) -> Result:
    """Rewrite a model in place. The keywords are those of `Options`."""
    return rewrite_model(model, Options(**options))


def optimize_file(source: StrPath, destination: StrPath, **options: Any) -> Result:
    """Load, optimize and save. If the result has a `failure`, nothing was written."""
    return rewrite_file(Path(source), Path(destination), Options(**options))


def explain(model: Model, pass_name: str) -> list[Miss]:
    """Optimize the model with this pass enabled, and return the places that the pass left."""
    session = Session(model)
    run_passes(session, select_passes(enable=[pass_name]))
    return near_misses(session, select_passes([pass_name]))


def rewrite_model(model: Model, options: Options, limit: int | None = None) -> Result:
    before = model.operator_counts()
    passes = [
        each for each in options.selected_passes() if each.only_format in (None, model.format)
    ]
    session = Session(model, limit=limit)
    if model.sealed:
        session.note(f"the model is left as it is, because {model.sealed}")
    else:
        with collector_paused():
            run_passes(session, passes)
    if session.rewrites and (problem := next(problems(model), None)):
        raise RewriteError(f"rewriting broke the graph: {problem}")
    result = Result(operators_before=before, operators_after=model.operator_counts())
    result.rewrites, result.refusals, result.notes = (
        session.rewrites,
        session.misses(),
        session.notes,
    )
    _note_consequences(result, model, passes)
    return result


def _note_consequences(result: Result, model: Model, passes: list[Pass]) -> None:
    fired = result.rewrites_by_pass
    for each in passes:
        if each.name in fired and each.marks:
            result.notes.append(f"{each.name}: {', '.join(each.marks)}")
        if each.name in fired and each.tolerance is not None:
            result.tolerance = max(result.tolerance or 0, each.tolerance)
    telling = {each.name for each in passes if each.notes_refusals}
    result.notes += [
        f"{m.kind} {m.node!r} stays: {m.reason}" for m in result.refusals if m.pass_name in telling
    ]
    result.notes += [
        f"dropped the metadata {e.name}, which no longer fits the graph"
        for e in stale_entries(model)
    ]


def rewrite_file(source: Path, destination: Path, options: Options) -> Result:
    model = load(source)
    try:
        result = rewrite_model(model, options)
    except RewriteError as error:
        raise RewriteError(f"{source}: {error}") from error
    result.source, result.bytes_before = source, model.source.size if model.source else None
    with naming(destination), staging(destination) as staged:
        write_new(model, staged)
        result.bytes_after = staged.stat().st_size
        if options.verify:
            tolerance = result.tolerance if options.tolerance is None else options.tolerance
            result.verification = verify(
                source, staged, tolerance=tolerance, timeout=options.timeout
            )
        if result.failure:
            staged.unlink()
        else:
            result.destination = destination
    return result
