"""Checks a joined model against its two parts, run in turn with NumPy between them.

A kernel may round the seam a step away from NumPy, which the second model would magnify. So the
seam is held to that step, and the second model is then fed what the seam really holds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from circle_rewrite.edits.cutting import ending_at
from circle_rewrite.edits.joining.merging import Joined
from circle_rewrite.evaluation.fitting import real_numbers
from circle_rewrite.ir import Array, Model, Value, stored_alike
from circle_rewrite.runtime import InterpreterDied, RunError, Runtime, Series, Tensors
from circle_rewrite.verification.comparison import Runs, differences_by_series
from circle_rewrite.verification.reference import main_reference
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Verification


def verify_joined(
    first: Model, second: Model, whole: Joined, runtime: Runtime, samples: Sequence[Series] = ()
) -> Verification:
    """`samples` are the joined model's inputs, by position."""
    try:
        return replace(_verdict(first, second, whole, runtime, samples), ran_on=("LiteRT",))
    except RunError as error:
        return Verification("unverified", f"the two models cannot be run in turn: {error}")
    except InterpreterDied as death:
        return Verification("failed", str(death), interpreter_died=True)


def _verdict(
    first: Model, second: Model, whole: Joined, runtime: Runtime, samples: Sequence[Series]
) -> Verification:
    graph = whole.model.main
    ends = list(dict.fromkeys([*graph.outputs, *whole.seam.values()]))
    exposed = Subject.of(ending_at(whole.model, ends, keep_state=True), runtime)
    reference = main_reference(exposed, samples)
    if not reference.series:
        raise RunError(exposed.obstacle or reference.problem)
    given, results = [each.calls for each in reference.series], reference.outputs
    own = len(first.main.inputs)
    between = _run(first, runtime, ([[c[n] for n in range(own)] for c in calls] for calls in given))
    steps = 0
    for link, value in whole.seam.items():
        source, port = first.main.outputs[link.output], second.main.inputs[link.input]
        for made, held in zip(_calls(between), _calls(results), strict=True):
            gap = _steps_apart(made[link.output], source, held[ends.index(value)], port)
            if gap > 1:
                return Verification("failed", f"input {port.name!r} gets other numbers at the seam")
            steps = max(steps, gap)
    linked = {link.input: ends.index(value) for link, value in whole.seam.items()}

    def second_inputs(call: Tensors, result: Tensors) -> list[Array]:
        rest = (call[number] for number in range(own, len(call)))
        places = range(len(second.main.inputs))
        return [result[linked[n]] if n in linked else next(rest) for n in places]

    fed = (list(map(second_inputs, *pair)) for pair in zip(given, results, strict=True))
    last = _run(second, runtime, fed)
    used = {first.main.outputs[link.output] for link in whole.seam}
    sources = [(last, number) for number in range(len(second.main.outputs))]
    sources += [(between, n) for n, value in enumerate(first.main.outputs) if value not in used]
    for value, (runs, number) in zip(graph.outputs, sources, strict=True):
        key = ends.index(value)
        wanted = [[{key: call[number]} for call in calls] for calls in runs]
        if not (worst := max(differences_by_series(key, wanted, results))).within(None):
            message = f"against the two in turn, output {value.name!r} {worst.detail}"
            return Verification("failed", message, worst.error)
    if len(reference.silent_outputs()) == len(ends):
        return Verification("unverified", "run in turn, no output ever varies")
    rounding = ", with the seam at most a step from NumPy's rounding" if steps else ""
    message = f"the joined model gives what the two give in turn over {len(_calls(results))} calls"
    return Verification("passed", message + rounding)


def _run(model: Model, runtime: Runtime, series: Iterable[list[list[Array]]]) -> Runs:
    subject = Subject.of(model, runtime)
    return [subject.outputs([dict(enumerate(call)) for call in calls]) for calls in series]


def _calls(runs: Runs) -> list[Tensors]:
    return [call for calls in runs for call in calls]


def _steps_apart(made: Array, source: Value, held: Array, port: Value) -> int:
    """How far the seam is from what an app makes of the output. Above 1 is too far."""
    is_kept = stored_alike(source, port)
    reals = (made if is_kept else real_numbers(made, source)).ravel()
    if reals.size != held.size:
        return 2
    if port.quantization and not is_kept:
        gaps = port.quantization.quantize(reals, port.dtype).astype(int) - held.ravel()
        # Kernels differ in what they make of numbers that overflow their own integers.
        return int(np.abs(gaps[np.abs(reals) < 2**30 * port.quantization.scale]).max(initial=0))
    if reals.dtype.kind == "f":
        slack = source.quantization.scale / 100 if source.quantization else 0
        return 0 if np.allclose(reals, held.ravel(), rtol=1e-6, atol=slack, equal_nan=True) else 2
    return 0 if np.array_equal(reals, held.ravel()) else 2
