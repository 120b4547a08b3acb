"""The result of a verification."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "unverified"]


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
    """"unverified" means that there is no evidence either way: it is not a pass."""
    message: str
    error: float | None = None
    """The largest difference of any output, as a share of that output's range."""
    fault: Fault | None = None
    interpreter_died: bool = False
    """Whether it failed because the interpreter crashed or hung."""

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        verdicts = {"passed": "passed", "failed": "FAILED", "unverified": "could not verify"}
        fault = f"; {self.fault}" if self.fault else ""
        return f"{verdicts[self.status]}: {self.message}{fault}"
