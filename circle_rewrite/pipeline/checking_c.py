"""Runs generated C, here or on QEMU, against the model that it was generated from."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from circle_rewrite.codegen import Program
from circle_rewrite.codegen.host import compiler, run_on_host
from circle_rewrite.codegen.qemu import BOARDS, Board, require_qemu, run_on_qemu
from circle_rewrite.evaluation.entries import Entry
from circle_rewrite.formats import save
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.candidate import Candidate
from circle_rewrite.pipeline.checking import samples_by_position, verify_result
from circle_rewrite.pipeline.options import Options
from circle_rewrite.runtime import InterpreterDied, Micro, RunError, Series
from circle_rewrite.verification.comparison import Runs, differences_by_series
from circle_rewrite.verification.on_target import RUNTIME_TOLERANCE, Device, reference_kernels
from circle_rewrite.verification.reference import Reference, find_reference
from circle_rewrite.verification.spread import KernelSpread
from circle_rewrite.verification.subject import Subject
from circle_rewrite.verification.verdict import LOOSEST_PASS, Status, Verification, combined

FLOAT_TOLERANCE = 1e-5
_HOST = "this machine, as C"


def verify_compiled(
    result: Candidate, source: Path, options: Options
) -> tuple[Verification, Verification | None]:
    """As `verify_result`: the stages up to the lowered model, and then the C against that."""
    lowered, program = result.parent, result.trace.program
    assert lowered and program
    with TemporaryDirectory() as folder:
        save(lowered.model, path := Path(folder, "lowered.tflite"))
        verdict, on_target = verify_result(lowered, source, path, options)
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
    entry = Entry(None, dict(enumerate(model.main.inputs)), dict(enumerate(model.main.outputs)))
    problem = ""
    for device in devices:
        subject = Subject.of(model, device.runtime)
        try:
            reference = find_reference(subject, entry, 0, samples, at_stored_sizes=True)
        except InterpreterDied as death:
            reference = Reference(entry, problem=str(death))
        if reference.series:
            try:
                runs = _outputs(program, reference, timeout, board)
                place = f"QEMU's {board.machine}, as C" if board else _HOST
                return _judged(subject, reference, runs, device, place)
            except RunError as error:
                return Verification("failed", f"the C does not build or run: {error}")
        problem = problem or reference.problem
    return Verification(
        "unverified", f"nothing runs the model to compare the C with: {problem:.300}"
    )


def _outputs(program: Program, reference: Reference, timeout: float, board: Board | None) -> Runs:
    series = [[[call[i] for i in sorted(call)] for call in calls] for _, calls in reference.series]
    run = partial(run_on_qemu, board=board) if board else run_on_host
    (found,) = run([(program, series)], timeout=timeout)
    return [[dict(enumerate(outputs)) for outputs in calls] for calls in found]


def _judged(
    subject: Subject, reference: Reference, runs: Runs, device: Device, place: str
) -> Verification:
    is_exact, spread = isinstance(device.runtime, Micro), KernelSpread(subject, reference)
    error, remarks = 0.0, []
    for key, value in reference.entry.outputs.items():
        found = max(differences_by_series(key, reference.outputs, runs))
        allowed = FLOAT_TOLERANCE * value.dtype.is_float if is_exact else RUNTIME_TOLERANCE
        if found.error > allowed:
            if is_exact or not (reason := spread.tolerance_reason(key, runs)):
                detail = f"against {device.name}, the C's output {value.name!r} {found.detail}"
                return Verification("failed", detail, found.error, ran_on=(place,))
            remarks.append(reason)
        error = max(error, found.error)
    if len(reference.silent_outputs()) == len(reference.entry.outputs):
        return Verification("unverified", "the C runs, but no output ever varies", error)
    closeness = f"within {error:.2g} of each output's range of" if error else "bit-identical to"
    message = "; ".join([f"the C's results are {closeness} those of {device.name}", *remarks])
    status: Status = "passed" if error <= LOOSEST_PASS else "unverified"
    return Verification(status, message, error, ran_on=(place,))
