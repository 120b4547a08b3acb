"""The result of a verification."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "unverified"]


@dataclass(frozen=True)
class Verification:
    status: Status
    """"unverified" means that there is no evidence either way: it is not a pass."""
    message: str
    error: float | None = None
    """The largest difference of any output, as a share of that output's range."""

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
        return f"{verdicts[self.status]}: {self.message}"
