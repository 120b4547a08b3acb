"""Running a result on the real TFLite Micro."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import ClassVar

from circle_rewrite.formats import StrPath
from circle_rewrite.targets import micro_worker
from circle_rewrite.targets.target import Target, blockers
from circle_rewrite.verification.comparison import difference
from circle_rewrite.verification.inputs import Entry
from circle_rewrite.verification.reference import Reference, find_reference
from circle_rewrite.verification.runners import DEFAULT_TIMEOUT, InterpreterDied, Runner, Tensors
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Verification
from circle_rewrite.verification.worker import Series

RUNTIME = "tflite-micro"
RUNTIME_TOLERANCE = 5e-3
"""The share of an output's range by which kernels of two runtimes may differ."""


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
    if target.runtime != RUNTIME or not find_spec("tflite_micro"):
        return None
    runner = MicroRunner(original.runner.timeout)
    candidate = Subject.of(candidate_path, runner)
    main = candidate.model.main
    entry = Entry(None, dict(enumerate(main.inputs)), dict(enumerate(main.outputs)))
    allowed = max(tolerance or 0, RUNTIME_TOLERANCE)
    # Quantized kernels of the two runtimes round differently, so like is compared with like.
    is_portable = not blockers(original.model, target)
    source = Subject(original.model, original.content, runner) if is_portable else original
    where = "TFLite Micro" if is_portable else "LiteRT"
    try:
        reference = find_reference(source, entry, seed=0)
        if not reference.series:
            problem = f"{where} cannot run the original: {reference.problem[:300]}"
            return Verification("unverified", problem)
        outcomes = candidate.run(reference.series)
    except InterpreterDied as death:
        return Verification("failed", f"on TFLite Micro, {death}", interpreter_died=True)
    if problem := next((outcome for outcome in outcomes if isinstance(outcome, str)), ""):
        return Verification("failed", f"TFLite Micro does not run the result: {problem[:300]}")
    runs = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    return _judged(reference, runs, allowed, f"the original on {where}")


def _judged(
    reference: Reference, runs: Sequence[list[Tensors]], allowed: float, basis: str
) -> Verification:
    outputs = reference.entry.outputs
    gaps = {key: difference(key, reference.outputs, runs) for key in outputs}
    worst = max(gaps, key=gaps.__getitem__, default=None)
    error = 0.0 if worst is None else gaps[worst].error
    if worst is not None and error > allowed:
        detail = f"output {outputs[worst].name!r} {gaps[worst].detail}"
        return Verification("failed", f"on TFLite Micro against {basis}, {detail}", error)
    if len(reference.silent_outputs()) == len(outputs):
        return Verification("unverified", "it runs on TFLite Micro, but no output ever varies")
    closeness = f"within {error:.2g} of each output's range of" if error else "bit-identical to"
    return Verification("passed", f"on TFLite Micro, results are {closeness} {basis}", error)
