"""What an optimization did."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from circle_rewrite.rewrite.trace import Miss, Rewrite
from circle_rewrite.verification import Verification


@dataclass(kw_only=True)
class Result:
    operators_before: Counter[str]
    operators_after: Counter[str]
    rewrites: list[Rewrite] = field(default_factory=list)
    refusals: list[Miss] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was dropped or left, and every change of numerics or interface."""
    tolerance: float | None = None
    """Set if a pass changed numerics: the share of an output's range that it may cost."""
    source: Path | None = None
    destination: Path | None = None
    """None if nothing was written."""
    bytes_before: int | None = None
    bytes_after: int | None = None
    verification: Verification | None = None

    @property
    def rewrites_by_pass(self) -> Counter[str]:
        return Counter(rewrite.pass_name for rewrite in self.rewrites)

    @property
    def failure(self) -> str | None:
        """Why the model must not be used, if there is a reason."""
        if self.verification is not None and self.verification.failed:
            return f"verification {self.verification}"
        return None
