"""Runs generated C, here or on QEMU, against the model that it was generated from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from circle_rewrite.codegen import Program
from circle_rewrite.codegen.host import compiler, run_on_host
from circle_rewrite.codegen.qemu import BOARDS, Board, require_qemu, run_on_qemu
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.candidate import Candidate
from circle_rewrite.pipeline.checking import samples_by_position, verify_result
from circle_rewrite.pipeline.options import Options
from circle_rewrite.runtime import InterpreterDied, Micro, RunError, Series
from circle_rewrite.verification.comparison import Runs
from circle_rewrite.verification.on_target import (
    RUNTIME_TOLERANCE,
    Device,
    judged,
    reference_kernels,
)
from circle_rewrite.verification.reference import Reference, main_reference
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import Verification, combined

FLOAT_TOLERANCE = 1e-5


def verify_compiled(
    result: Candidate, source: Path, options: Options
) -> tuple[Verification, Verification | None]:
    """As `verify_result`: the stages up to the lowered model, and then the C against that."""
    lowered, program = result.parent, result.trace.program
    assert lowered and program
    verdict, on_target = verify_result(lowered, source, None, options)
    if verdict.failed:
        return verdict, on_target
    samples: Sequence[Series] = ()
    if lowered.windowed is lowered:
        samples = samples_by_position(options, lowered.model)
    else:
        from circle_rewrite.pipeline.checking_stream import long_stream

        samples = long_stream(lowered, options)
    target = options.loaded_target()
    board = BOARDS.get(target.generated_kernels) if target else None
    own = verify_program(program, lowered.model, samples, options.timeout, board)
    return combined([verdict, own]), own


def verify_program(
    program: Program,
    model: Model,
    samples: Sequence[Series],
    timeout: float,
    board: Board | None = None,
) -> Verification:
    """Against TFLite Micro, or else LiteRT's reference kernels, which round some results apart."""
    if program.custom_operators:
        return Verification("unverified", f"only the firmware has {program.custom_operators[0]!r}")
    try:
        if board:
            require_qemu(board, [program])
        else:
            compiler()
    except RunError as error:
        return Verification("unverified", str(error))
    devices = [reference_kernels(timeout)]
    if find_spec("tflite_micro"):
        devices.insert(0, Device(Micro(timeout), "TFLite Micro"))
    place, problem = f"QEMU's {board.machine}, as C" if board else "this machine, as C", ""
    for device in devices:
        subject, is_micro = Subject.of(model, device.runtime), isinstance(device.runtime, Micro)
        try:
            reference = main_reference(subject, samples)
        except InterpreterDied as death:
            problem = problem or str(death)
            continue
        if not reference.series:
            problem = problem or reference.problem
            continue
        try:
            runs = _outputs(program, reference, timeout, board)
        except RunError as error:
            return Verification("failed", f"the C does not build or run: {error}")
        allowed = FLOAT_TOLERANCE if is_micro else RUNTIME_TOLERANCE
        sides = subject, reference, runs, allowed, "the C's", f"those of {device.name}"
        return replace(judged(*sides, is_firm=is_micro, exact_integers=is_micro), ran_on=(place,))
    reason = f"nothing runs the model to compare the C with: {problem:.300}"
    return Verification("unverified", reason)


def _outputs(program: Program, reference: Reference, timeout: float, board: Board | None) -> Runs:
    series = [[[call[i] for i in sorted(call)] for call in calls] for _, calls in reference.series]
    run = partial(run_on_qemu, board=board) if board else run_on_host
    (found,) = run([(program, series)], timeout=timeout)
    return [[dict(enumerate(outputs)) for outputs in calls] for calls in found]
