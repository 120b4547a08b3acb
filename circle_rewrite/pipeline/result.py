"""What an optimization did."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from circle_rewrite.ir import Model
from circle_rewrite.pipeline.footprint import ArenaMap, Footprint
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.ram_limit import Terms
from circle_rewrite.quantization.quality import Quality
from circle_rewrite.rewrite.trace import Miss, Rewrite
from circle_rewrite.targets import Blocker
from circle_rewrite.verification.verdict import Verification


class Stage(NamedTuple):
    """The rewrites on one side of a quantization."""

    options: Options
    result: "Result"
    border: Model
    """The model next to the quantization: this stage's result, or what it started from."""


@dataclass(kw_only=True, eq=False)
class Result:
    """What `optimize` and `optimize_file` return."""

    operators_before: Counter[str]
    operators_after: Counter[str] = field(default_factory=Counter)
    before: Footprint | None = None
    """RAM, MACs and the estimated cost on the target."""
    after: Footprint | None = None
    live_bytes_before: list[int] = field(default_factory=list)
    """The bytes of tensors that are live while each operator of the main graph runs."""
    live_bytes_after: list[int] = field(default_factory=list)
    arena_before: int | None = None
    """The arena that the tensors need on TFLite Micro. Only measured for a target or a budget."""
    arena_after: int | None = None
    arena_map: ArenaMap | None = field(default=None, repr=False)
    rewrites: list[Rewrite] = field(default_factory=list)
    refusals: list[Miss] = field(default_factory=list)
    source_names: list[str] = field(default_factory=list)
    """The name of each operator of the input, which is what origins count."""
    notes: list[str] = field(default_factory=list)
    """What was dropped or left, and every change of numerics, interface or size."""
    tolerance: float | None = None
    """Set if a pass changed numerics: the share of an output's range that it may cost."""
    changes_interface: bool = False
    """Whether a pass did, for example by fixing dynamic sizes."""
    blockers: list[Blocker] = field(default_factory=list)
    """What the target cannot run."""
    failures: list[str] = field(default_factory=list)
    """Why the model must not be used: a failed verification, target or budget."""
    source: Path | None = None
    destination: Path | None = None
    """None if nothing was written."""
    bytes_before: int | None = None
    bytes_after: int | None = None
    verification: Verification | None = None
    target_verification: Verification | None = None
    """The run on the target's own runtime, where that is installed."""
    quality: list[Quality] = field(default_factory=list)
    """What quantization cost, for each signature that had samples."""
    stages: list[Stage] = field(default_factory=list, repr=False)
    checkpoints: dict[str, Model] = field(default_factory=dict, repr=False)
    """For verification, like the terms that the run was priced by."""
    terms: Terms = field(default_factory=Terms, repr=False)

    @property
    def rewrites_by_pass(self) -> Counter[str]:
        return Counter(rewrite.pass_name for rewrite in self.rewrites)
