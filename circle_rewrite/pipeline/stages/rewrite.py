"""Simplifies the graph and lowers it for the target. The later stages run passes in the same way.

Simplifying and lowering share one fixed point, since each uncovers work for the other.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from circle_rewrite.analysis.memory.arena import best_plan
from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.analysis.memory.ram import declared_bytes, ram_bytes
from circle_rewrite.errors import RewriteError
from circle_rewrite.formats.files import collector_paused
from circle_rewrite.ir import Model, problems
from circle_rewrite.pipeline.budget import Budget, Limit
from circle_rewrite.pipeline.candidate import Baseline, Candidate, Choice, Contract, Stage, Trace
from circle_rewrite.pipeline.footprint import cost_for
from circle_rewrite.pipeline.metrics import Metrics, Platform
from circle_rewrite.pipeline.stages.compatibility import Compatibility
from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.rewrite.driver import run_passes
from circle_rewrite.rewrite.options import PassOptions
from circle_rewrite.rewrite.pricing import Pricing, RunLimits


class PassContext(NamedTuple):
    platform: Platform
    options: PassOptions
    named: Collection[str]
    """The passes that the user asked for, and so accepts the consequences of."""


@dataclass(frozen=True, eq=False, repr=False)
class PassStage(Stage):
    """Its setting is the limits of the run, or None for no run."""

    passes: Sequence[Pass]
    context: PassContext

    def run(
        self, model: Model, parent: Candidate, setting: RunLimits | None, stop: int | None = None
    ) -> Trace:
        """`stop` ends it after so many rewrites, which lets a fault be bisected."""
        if setting is None:
            return Trace()
        platform, options, named = self.context
        forecast = Forecast(model, platform.memory) if platform.memory else None
        pricing = Pricing(cost_for(model, platform.target), named, forecast, setting)
        session = Session(model, platform.target, stop, options=options, pricing=pricing)
        compatibility = Compatibility(session, platform.target, named)
        with collector_paused():
            run_passes(session, self.passes)
        if session.rewrites and (problem := next(problems(model), None)):
            raise RewriteError(f"rewriting broke the graph: {problem}")
        names = {rewrite.pass_name for rewrite in session.rewrites}
        fired = [each for each in self.passes if each.name in names]
        marks = (f"{each.name}: {', '.join(each.marks)}" for each in fired if each.marks)
        return Trace(
            rewrites=session.rewrites,
            refusals=session.misses(),
            notes=[*session.notes, *compatibility.notes(), *marks],
            tolerance=max((p.tolerance for p in fired if p.tolerance is not None), default=None),
            changes_interface=any(each.changes_interface for each in fired),
            highest_ram=pricing.highest_ram,
            missed_savings=sum(pricing.missed_savings.values()),
        )


class Rewrite(PassStage):
    contract = Contract.TOLERANCE

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        """An edit is priced by the bytes that live at once, and their placement can take more."""
        memory, target = self.context.platform.memory, self.context.platform.target
        yield Choice(RunLimits(min(aim.ram, ram_bytes(parent.model, memory)) if memory else 0))
        helps = {Limit.FLASH, Limit.RAM} if target and target.compiler else {Limit.FLASH}
        if memory and not parent.metrics.blockers:
            helps.add(Limit.GROWTH)
            yield Choice(RunLimits(), {Limit.GROWTH})
        yield Choice(RunLimits(is_frozen=True), helps)

    def run(
        self, model: Model, parent: Candidate, setting: RunLimits | None, stop: int | None = None
    ) -> Trace:
        trace = super().run(model, parent, setting, stop)
        return replace(trace, baseline=self._baseline(parent.metrics, model))

    def _baseline(self, before: Metrics, model: Model) -> Baseline | None:
        platform = self.context.platform
        if not (memory := platform.memory):
            return None
        ram, running = float(before.ram), before
        if before.blockers:
            running = Metrics(model, platform)
            is_lowered_within = Forecast(model, memory).ram() <= ram and (
                declared_bytes(model, memory, best_plan(model, memory=memory).arena_bytes) <= ram
            )
            ram = ram if is_lowered_within else math.inf
        loaded = ram_bytes(before.model, memory)
        return Baseline(ram, loaded, running.instructions, running.footprint.macs)
