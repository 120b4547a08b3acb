"""Takes one model through the pipeline: plan, search, write, verify."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from circle_rewrite import formats
from circle_rewrite.errors import Error, UsageError
from circle_rewrite.formats.files import format_named_by, naming, write_new
from circle_rewrite.ir import Model
from circle_rewrite.ir.rollback import adopt
from circle_rewrite.pipeline.candidate import Candidate
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.plan import plan_for
from circle_rewrite.pipeline.result import Figures, Result, alternatives, result_of
from circle_rewrite.pipeline.search import Search
from circle_rewrite.support.atomic import creating, refuse_to_replace, staging, write_text

if TYPE_CHECKING:
    from circle_rewrite.verification.verdict import Verification


def rewrite_model(model: Model, options: Options) -> Result:
    best, result = _search(model, options)
    adopt(model, best.model, [each.twins for each in best.lineage[1:]])
    return result


def rewrite_file(
    source: Path, destination: Path, options: Options, earlier: Verification | None = None
) -> Result:
    """The destination is only replaced once the new file is whole and has passed every check.

    `earlier` is the verdict on what made the source, which counts towards the run's.
    """
    for path in options.files_for(destination)[1:]:
        refuse_to_replace([source, destination], path)
    c_stem = destination.stem if options.writes_c else None
    if c_file := destination if c_stem else options.c_array_for(destination):
        from circle_rewrite.targets.c_source import refuse_foreign_files

        refuse_foreign_files(c_file)
    model, wanted = formats.load(source), format_named_by(destination)
    format_name = None if wanted == format_named_by(source) else wanted
    if c_stem and model.format != "tflite":
        format_name = "tflite"
    try:
        if options.c_array and (format_name or model.format) != "tflite":
            raise UsageError("a C array is for TFLite Micro, which reads only .tflite")
        best, result = _search(model, options, format_name, c_stem)
    except Error as error:
        raise type(error)(f"{source}: {error}") from error
    result.source, result.bytes_before = source, model.source.size if model.source else None
    result.verification = earlier
    if compiled := best.metrics.compiled:
        from circle_rewrite.pipeline.vela_figures import messages
        from circle_rewrite.runtime.vela import VelaRefusal

        fails = isinstance(compiled, VelaRefusal) and not options.allow_partial
        said = messages(best.lineage[0].metrics.compiled, compiled)
        (result.failures if fails else result.notes).extend(said)
    (_write_c if c_stem else _write_model)(best, source, destination, options, result)
    result.destination = None if result.failures else destination
    return result


def _write_model(
    best: Candidate, source: Path, destination: Path, options: Options, result: Result
) -> None:
    with naming(destination), staging(destination) as staged:
        write_new(best.model, staged)
        result.bytes_after = staged.stat().st_size
        if options.verifies and not result.failures:
            from circle_rewrite.pipeline.checking import verify_result

            _record(*verify_result(best, source, staged, options), options, result)
        if result.failures:
            staged.unlink()
        elif c_array := options.c_array_for(destination):
            from circle_rewrite.targets.c_source import write_c_source

            result.notes += write_c_source(staged, c_array, options.loaded_target())


def _write_c(
    best: Candidate, source: Path, destination: Path, options: Options, result: Result
) -> None:
    result.bytes_after = best.metrics.flash
    if options.verifies and not result.failures:
        from circle_rewrite.pipeline.checking_c import verify_compiled

        _record(*verify_compiled(best, source, options), options, result)
    if result.program and not result.failures:
        with naming(destination), staging(destination) as staged:
            with creating(staged) as file:
                file.write(result.program.source.encode())
            write_text(destination.with_suffix(".h"), result.program.header)


def _search(
    model: Model, options: Options, format_name: str | None = None, c_stem: str | None = None
) -> tuple[Candidate, Result]:
    plan, budget = plan_for(model, options, format_name, c_stem), options.budget
    is_resized = bool(options.input_shapes or options.batch)
    looks_back = (
        options.target
        or options.data
        or options.verifies
        or options.quantize
        or is_resized
        or options.changes_state
    )
    search = Search(
        plan, model, in_place=budget.is_open and not (looks_back or plan.platform.memory)
    )
    before = Figures.of(search.root.metrics, options)
    best = search.best(budget)
    if is_resized:  # Figures only compare at one size.
        before = Figures.of(best.lineage[1].metrics, options)._replace(operators=before.operators)
    result = result_of(best, before, plan, options)
    result.alternatives = alternatives(search.results, best, budget)
    if budget.missed(best):
        from circle_rewrite.pipeline.advice import FRESH_PLAN, is_cured_by_fresh_plan, misses

        result.failures += misses(search, budget, best)
        if options.target and plan.platform.memory and is_cured_by_fresh_plan(model, options):
            result.failures.append(FRESH_PLAN)
    if options.target and (result.blockers or budget.missed(best)):
        from circle_rewrite.pipeline.advice import SINGLE_BATCH, is_cured_by_single_batch

        if is_cured_by_single_batch(model, options, c_stem):
            (result.failures if result.failures else result.notes).append(SINGLE_BATCH)
    if options.calibrate or options.data:
        from circle_rewrite.pipeline.accuracy import add_accuracy

        add_accuracy(result, best, options)
    return best, result


def _record(
    verdict: Verification, on_target: Verification | None, options: Options, result: Result
) -> None:
    if result.verification is not None:
        from circle_rewrite.verification.verdict import combined

        verdict = combined([result.verification, verdict])
    result.verification, result.target_verification = verdict, on_target
    if verdict.failed:
        result.failures.append(f"verification {verdict}")
    elif options.strict and verdict.status == "unverified":
        result.failures.append(f"strict: {verdict}")
