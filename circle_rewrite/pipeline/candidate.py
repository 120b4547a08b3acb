"""A stage offers choices, and makes a candidate of each."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from circle_rewrite.ir import Buffer, Model
from circle_rewrite.pipeline.budget import Budget, Limit
from circle_rewrite.pipeline.metrics import Metrics, Platform
from circle_rewrite.rewrite.trace import Miss, Rewrite

if TYPE_CHECKING:
    from circle_rewrite.codegen import Program
    from circle_rewrite.quantization.judge import Judge


class Contract(Enum):
    """What a stage's candidate keeps of its parent."""

    INTERFACE = "the same results, through the interface that was asked for"
    PIXELS = "on a camera's frames, the results of what NumPy makes of them"
    TOLERANCE = "the same results on LiteRT, within the tolerance of the passes that fired"
    ACCURACY = "results whose accuracy was measured on samples"
    TARGET_BITS = "the same bits on the target's kernels"
    BITS = "the same bits on any kernels that round each element alike"
    STREAM = "at each hop, the results of the latest window; or with the state handed back in"
    GRAPH = "the same operators"
    GENERATED = "C with the bits of TFLite Micro's reference kernels, and floats within 1e-5"


class Choice(NamedTuple):
    """The search always makes a stage's first choice, and a later one only if it may be better."""

    setting: Hashable = None
    helps: Collection[Limit] = ()
    """The limits that it may meet where earlier choices miss them."""
    least_cost: float = math.inf
    """No result of it costs less. Infinite if it is never faster than the earlier ones."""


class Baseline(NamedTuple):
    """What the model took before it was rewritten for the target, or else once it could run."""

    ram: float
    """Infinite if no form of the model runs in as little as it came with."""
    loaded_ram: int
    cost: float
    macs: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Trace:
    """What one stage did."""

    rewrites: Sequence[Rewrite] = ()
    refusals: Sequence[Miss] = ()
    notes: Sequence[str] = ()
    tolerance: float | None = None
    """Set if it changed numerics: the share of an output's range that this may cost."""
    changes_interface: bool = False
    highest_ram: int = 0
    """The highest forecast of any edit that it made."""
    missed_savings: float = 0
    """The cost that it would have saved with more RAM."""
    baseline: Baseline | None = None
    judge: Judge | None = None
    """Set by a lossy stage: it measures this candidate, and any that is made of it."""
    objections: Sequence[str] = ()
    """Why no choice of that stage can be used."""
    worst_layers: Sequence[tuple[str, float]] = ()
    program: Program | None = None
    packed: Collection[Buffer] = ()
    """The filters of the parent's model that the program stores packed."""
    state_bytes: int | None = None
    """Set by the stage that streams."""


class Stage(ABC):
    contract: ClassVar[Contract]
    is_slow: ClassVar[bool] = False
    """Whether its later choices take so long that all quicker ones are tried before them."""

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        """The likeliest first. `siblings` grows by each candidate that the search makes of them."""
        yield Choice()

    @abstractmethod
    def run(self, model: Model, parent: Candidate, setting: Any) -> Trace:
        """Change `model`, which starts as the parent's. The same setting gives the same result."""

    def revised(self, made: Candidate, result: Candidate) -> Choice | None:
        """One that gives up less than `made`, if its result shows that some was for nothing."""
        return None

    def metrics(self, model: Model, platform: Platform, trace: Trace) -> Metrics:
        return Metrics(model, platform)


@dataclass(frozen=True, eq=False, repr=False)
class Candidate:
    """A model that nothing changes any more, and how it came about."""

    metrics: Metrics
    parent: Candidate | None = None
    stage: Stage | None = None
    setting: Any = None
    trace: Trace = field(default_factory=Trace)
    twins: Mapping[Any, Any] = field(default_factory=dict)
    """What each graph, node and value of the parent's model was cloned to."""

    @property
    def model(self) -> Model:
        return self.metrics.model

    @property
    def lineage(self) -> list[Candidate]:
        """From the input to this one."""
        return [*self.parent.lineage, self] if self.parent else [self]

    @property
    def baseline(self) -> Baseline | None:
        return self.trace.baseline or (self.parent.baseline if self.parent else None)

    @property
    def as_edited(self) -> Candidate:
        """The input, with the interface that the user's samples are for."""
        edited, *links = self.lineage
        for link in links:
            if not link.stage or link.stage.contract not in (Contract.INTERFACE, Contract.PIXELS):
                break
            edited = link
        return edited

    @property
    def windowed(self) -> Candidate:
        """The last one that takes whole windows and hides its state: this one, unless streamed."""
        found = (e.parent for e in self.lineage if e.stage and e.stage.contract is Contract.STREAM)
        return next(found, None) or self

    @property
    def judge(self) -> Judge | None:
        return self.trace.judge or (self.parent.judge if self.parent else None)

    @property
    def is_idle(self) -> bool:
        """Whether a lossy stage has left the model as it was."""
        return bool(
            self.stage and self.stage.contract is Contract.ACCURACY and not self.trace.judge
        )

    @cached_property
    def objections(self) -> Sequence[str]:
        """Why it is not accurate enough, on the target's runtime."""
        if not (self.parent and self.stage and (judge := self.judge)):
            return ()
        exact = Contract.TARGET_BITS, Contract.BITS, Contract.GRAPH, Contract.GENERATED
        if self.stage.contract in exact or self.is_idle or self.windowed is not self:
            return self.parent.objections
        given = [text for each in self.lineage for text in each.trace.objections]
        return given or judge.review(self.model)

    @property
    def ram_growth(self) -> float:
        """Beyond the baseline, while the model loads or afterwards."""
        if not (base := self.baseline) or base.ram == math.inf:
            return 0
        metrics = self.metrics
        return max(metrics.ram - base.ram, metrics.loaded_ram - base.loaded_ram, 0)
