"""The result of a verification."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

Status = Literal["passed", "measured", "unverified", "failed"]
"""From the best to the worst. "measured" is for a run with a lossy stage whose other stages passed.
"unverified" means that there is no evidence either way: it is not a pass."""
_WORDS = {
    "passed": "passed",
    "measured": "the rewrites hold, and the loss was measured",
    "unverified": "could not verify",
    "failed": "FAILED",
}
LOOSEST_PASS = 0.25
"""However much the original's own results vary, a larger share of the range shows nothing."""


@dataclass(frozen=True)
class Fault:
    """The first rewrite after which the results differ."""

    pass_name: str
    rule: str
    node: str
    tensor: str | None
    """The first tensor that differs, if the interpreter shows it."""

    def __str__(self) -> str:
        where = f", and the first tensor that differs is {self.tensor!r}" if self.tensor else ""
        return f"rule {self.rule} of {self.pass_name} at node {self.node!r} is at fault{where}"


@dataclass(frozen=True)
class Verification:
    status: Status
    message: str
    error: float | None = None
    """The largest difference of any output, as a share of that output's range."""
    fault: Fault | None = None
    interpreter_died: bool = False
    """Whether it failed because the interpreter crashed or hung."""
    ran_on: tuple[str, ...] = ()
    """The runtimes on which the two models were compared."""
    not_run_on: tuple[str, ...] = ()
    """Those on which they should have been, each with the reason."""

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        parts = [f"{_WORDS[self.status]}: {self.message}"]
        if self.fault:
            parts.append(str(self.fault))
        if self.ran_on:
            *others, last = self.ran_on
            parts.append(f"ran on {', '.join(others)} and {last}" if others else f"ran on {last}")
        return "; ".join([*parts, *(f"not run on {each}" for each in self.not_run_on)])


def combined(parts: Sequence[Verification]) -> Verification:
    """The verdict of checks that all have to hold: the worst, with what each of them showed."""
    worst = max(parts, key=lambda each: get_args(Status).index(each.status))
    if any(each.status == "measured" for each in parts):
        # How near each side of a lossy stage is would read as a claim about the whole.
        told = [each for each in parts if not each.passed]
    else:
        told = sorted(parts, key=lambda each: each is not worst and not worst.passed)
    messages = [worst.message] if worst.failed else [each.message for each in told]
    errors = [each.error for each in told if each.error is not None]
    return replace(
        worst,
        message="; ".join(dict.fromkeys(messages)),
        error=worst.error if worst.failed else max(errors, default=None),
        ran_on=tuple(dict.fromkeys(name for each in parts for name in each.ran_on)),
        not_run_on=tuple(dict.fromkeys(name for each in parts for name in each.not_run_on)),
    )


def either(usual: Verification, on_target: Verification) -> Verification:
    """Of one comparison on two runtimes. The target's is evidence enough where LiteRT has none."""
    both = combined([usual, on_target])
    if usual.status == "unverified" and on_target.passed:
        message = f"{on_target.message}; but {usual.message}"
        return replace(both, status="passed", message=message, error=on_target.error)
    return both


def closeness(error: float) -> str:
    """How near results are to others, which the next words name."""
    return f"within {error:.2g} of each output's range of" if error else "bit-identical to"
