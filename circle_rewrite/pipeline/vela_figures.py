"""What Vela makes of a result. It plans and schedules anew, so only its figures show the gain."""

from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Model
from circle_rewrite.runtime import RunError
from circle_rewrite.runtime.vela import ACCELERATOR, Compiled, VelaRefusal, compile_with_vela

Outcome = Compiled | RunError | None
"""The figures, or why there are none. None if Vela is not installed."""
_TITLES = "bytes of SRAM", "NPU cycles", "operators on the CPU"


def compiled(model: Model, timeout: float) -> Outcome:
    try:
        return compile_with_vela(to_bytes(model), timeout)
    except RunError as error:
        return error


def messages(old: Outcome, new: Compiled | RunError) -> list[str]:
    if isinstance(new, VelaRefusal):
        return [f"Vela refuses the result: {new}"]
    if isinstance(new, RunError):
        return [f"warning: {new}"]
    if not isinstance(old, Compiled):
        listed = ", ".join(f"{now:,} {what}" for now, what in zip(new, _TITLES, strict=True))
        return [f"Vela for {ACCELERATOR}: {listed}; it does not compile the original: {old}"]
    figures = list(zip(old, new, _TITLES, strict=True))
    listed = ", ".join(f"{was:,} -> {now:,} {what}" for was, now, what in figures)
    found = [f"Vela for {ACCELERATOR}: {listed}"]
    if risen := [what for was, now, what in figures if now > was]:
        cause = ", as the NPU takes over work" if new.cpu_operators < old.cpu_operators else ""
        found.append(f"warning: with Vela, the {' and the '.join(risen)} rise{cause}")
    return found
