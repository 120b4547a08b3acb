"""Running a result on the real TFLite Micro."""

import math
import pickle
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import ClassVar

from circle_rewrite.formats import StrPath
from circle_rewrite.ir import Model, hint
from circle_rewrite.limits import DEFAULT_TIMEOUT
from circle_rewrite.targets import micro_worker
from circle_rewrite.targets.target import MICRO_RUNTIME, Target, blockers
from circle_rewrite.verification.comparison import Runs, difference
from circle_rewrite.verification.inputs import Entry
from circle_rewrite.verification.reference import Reference, find_reference
from circle_rewrite.verification.runners import InterpreterDied, Runner, completed
from circle_rewrite.verification.spread import KernelSpread
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Verification
from circle_rewrite.verification.worker import Series

RUNTIME_TOLERANCE = 5e-3
"""The share of an output's range by which kernels of two runtimes may differ."""
_MANY_ELEMENTS = 4_000_000


class MicroRunner(Runner):
    """It runs the main graph only, with inputs and outputs by position."""

    script: ClassVar[str] = micro_worker.__file__


def measured_arena(path: StrPath, timeout: float = DEFAULT_TIMEOUT) -> int | None:
    """The runtime's own figure for a file's arena, in bytes. None if it does not load the file."""
    try:
        outcome: object = MicroRunner(timeout).run(str(path), [Series(None, [])])[0]
    except InterpreterDied:
        return None
    return outcome if isinstance(outcome, int) else None


def run_on_target(
    target: Target, original: Subject, candidate_path: StrPath, tolerance: float | None = None
) -> Verification | None:
    """Compare the candidate on the target's runtime with the original. None without a runtime."""
    if target.runtime != MICRO_RUNTIME or not find_spec("tflite_micro"):
        return None
    candidate = Subject.of(candidate_path, MicroRunner(original.runner.timeout))
    try:
        return _best_verdict(_sources(target, original), candidate, tolerance)
    except InterpreterDied as death:
        return Verification("failed", f"on TFLite Micro, {death}", interpreter_died=True)


def _best_verdict(
    sources: Iterator[Subject], candidate: Subject, tolerance: float | None
) -> Verification:
    main, allowed = candidate.model.main, max(tolerance or 0, RUNTIME_TOLERANCE)
    entry = Entry(None, dict(enumerate(main.inputs)), dict(enumerate(main.outputs)))
    # Most sources take the same inputs, and the runtime is slow. Pickled, they can be a key.
    run_once = cache(lambda pickled_series: candidate.run(pickle.loads(pickled_series)))
    verdicts, problem = [], ""
    for source in sources:
        reference = find_reference(source, entry, seed=0)
        if not reference.series:
            problem = problem or reference.problem
            continue
        if _is_slow_and_stateless(candidate.model):
            reference.series = [Series(None, calls[:1]) for _, calls in reference.series]
            reference.outputs = [outputs[:1] for outputs in reference.outputs]
        outcomes = run_once(pickle.dumps(reference.series))
        if (runs := completed(outcomes)) is None:
            return _does_not_run(next(each for each in outcomes if isinstance(each, str)))
        verdicts.append(_judged(source, reference, runs, allowed))
        if (verdicts[-1].error or 0) <= allowed:
            break
    if verdicts:
        return min(verdicts, key=lambda each: (each.failed, each.error))
    if not (alone := find_reference(candidate, entry, seed=0)).series:
        return _does_not_run(alone.problem)
    remark = f"it runs on TFLite Micro, but the original runs nowhere: {problem:.300}"
    return Verification("unverified", remark)


def _does_not_run(problem: str) -> Verification:
    return Verification("failed", f"TFLite Micro does not run the result: {problem:.300}")


def _is_slow_and_stateless(model: Model) -> bool:
    """The reference kernels take many seconds for a call of such a model, and one call tells."""
    if any(node.has_effects and not node.subgraphs for node in model.nodes()):
        return False
    results = (value for node in model.main for value in node.outputs)
    return sum(math.prod(map(hint, value.shape or ())) for value in results) > _MANY_ELEMENTS


def _sources(target: Target, original: Subject) -> Iterator[Subject]:
    """The ways to run the original. It is enough to agree with one of them."""
    timeout = original.runner.timeout
    if any(value.quantization for node in original.model.nodes() for value in node.outputs):
        # Most of these round exactly as TFLite Micro's kernels do. The optimized ones do not.
        yield replace(original, runner=Runner(timeout, reference_kernels=True))
    yield original
    if not blockers(original.model, target):
        yield replace(original, runner=MicroRunner(timeout))


def _judged(source: Subject, reference: Reference, runs: Runs, allowed: float) -> Verification:
    is_micro = isinstance(source.runner, MicroRunner)
    basis = f"the original {'there' if is_micro else 'on LiteRT'}"
    spread = KernelSpread(source, reference)
    error, remarks = 0.0, []
    for key, value in reference.entry.outputs.items():
        found = difference(key, reference.outputs, runs)
        if found.error > allowed:
            if is_micro or not (excuse := spread.excuse(key, runs)):
                detail = f"output {value.name!r} {found.detail}"
                return Verification(
                    "failed", f"on TFLite Micro against {basis}, {detail}", found.error
                )
            remarks.append(excuse)
        error = max(error, found.error)
    if len(reference.silent_outputs()) == len(reference.entry.outputs):
        return Verification(
            "unverified", "it runs on TFLite Micro, but no output ever varies", error
        )
    closeness = f"within {error:.2g} of each output's range of" if error else "bit-identical to"
    summary = f"on TFLite Micro, results are {closeness} {basis}"
    return Verification("passed", "; ".join([summary, *remarks]), error)
