"""Finds the best candidate within a budget, among those that the stages can make."""

import math
from collections.abc import Hashable

from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.analysis.memory.ram import ram_bytes
from circle_rewrite.ir import Model
from circle_rewrite.ir.cloning import Cloner
from circle_rewrite.pipeline.budget import Budget
from circle_rewrite.pipeline.candidate import Candidate, Stage
from circle_rewrite.pipeline.metrics import Metrics
from circle_rewrite.pipeline.plan import Plan
from circle_rewrite.pipeline.stages.rewrite import PassStage
from circle_rewrite.rewrite.pricing import RunLimits, TilingLimits


class Search:
    """Repeats the stages on other limits. Each candidate is made once."""

    def __init__(self, plan: Plan, model: Model, *, in_place: bool = False) -> None:
        """`in_place` saves the copies, for a run that has no choices and never looks back."""
        self.root = Candidate(Metrics(model, plan.platform))
        self.results: list[Candidate] = []
        self._plan, self._in_place = plan, in_place
        self._children: dict[Candidate, dict[Hashable, Candidate]] = {}

    def best(self, budget: Budget) -> Candidate:
        """The cheapest result that fits, or else the smallest."""
        memory = self._plan.platform.memory
        if not memory:
            return self._attempt(RunLimits())
        start = self._entry()
        before, ran = start.metrics.ram, not start.metrics.blockers
        own = RunLimits(ram_bytes(start.model, memory))
        self._before, self._ran, self._untouched = before, ran, start.metrics.footprint
        most = budget.ram
        tried = {own: self._attempt(own)} if most != 0 or not ran else {}

        def attempt(limits: RunLimits) -> Candidate:
            return tried.setdefault(limits, self._attempt(limits))

        def tiling(ram: float, cost: float, macs: float) -> TilingLimits:
            return TilingLimits(ram, cost, macs, budget.flash, self._plan.platform.file_bytes)

        def with_loans(ram: int, limits: RunLimits) -> None:
            taken = math.inf
            for more in (round(ram * (1 + share)) for share in (0.5, 0.2, 0.06)):
                if more < taken and limits.tiling:
                    outcome = attempt(limits._replace(ram=more))
                    if self._ram(outcome) <= limits.tiling.ram:
                        return
                    taken = max(each.trace.highest_ram for each in outcome.lineage)

        plain = tried.get(own)
        if most < math.inf and not (plain and self._ram(plain) <= most):
            base = self._untouched
            if not ran and plain:
                base = plain.lineage[len(start.lineage)].metrics.footprint
            share = budget.slowdown
            limits = RunLimits(
                tiling=tiling(most, base.cost * (1 + share), base.macs * (1 + share))
            )
            tried.clear()
            first = attempt(limits._replace(macs=0))
            if plain and self._ram(first) <= most and self._is_short(first):
                with_loans(self._ram(plain), limits._replace(macs=base.macs * share / 2))
        elif plain and (target := self._plan.platform.target) and "tile_to_fit" in target.passes:
            limits = RunLimits(tiling=tiling(before, self._untouched.cost, math.inf))
            if self._is_short(plain) and (ran or self._ram(plain) <= before):
                with_loans(int(own.ram), limits)
            elif ran and (excess := self._ram(plain) - before) > 0:
                last = plain
                for _ in range(3 if any(e.trace.highest_ram for e in plain.lineage) else 0):
                    last = attempt(RunLimits(Forecast(last.model, memory).ram() - excess))
                    if self._is_short(last) or self._ram(last) <= before:
                        break
                if self._is_short(last) or self._ram(last) > before:
                    attempt(limits._replace(ram=own.ram))
        for limits in (own, RunLimits(), RunLimits(is_frozen=True)) if ran else ():
            if min(map(self._ram, tried.values())) > before:
                attempt(limits)
        limit = before if most == math.inf else min(most, before if ran else most)
        return min(tried.values(), key=lambda e: (max(self._ram(e), limit), e.metrics.instructions))

    def _ram(self, result: Candidate) -> int:
        ram, growth = (
            result.metrics.ram,
            result.metrics.footprint.ram_bytes - self._untouched.ram_bytes,
        )
        return max(ram, self._before + growth) if self._ran and growth > 0 else ram

    def _is_short(self, result: Candidate) -> bool:
        missed = sum(each.trace.missed_savings for each in result.lineage)
        return missed > 0.01 * result.metrics.instructions and len(result.model.main) < 400

    def _entry(self) -> Candidate:
        """What is rewritten for the target."""
        return self._attempt(RunLimits(), until_target=True)

    def _attempt(self, limits: RunLimits, until_target: bool = False) -> Candidate:
        candidate = self.root
        for stage in self._plan.stages:
            runs_passes = isinstance(stage, PassStage)
            is_for_target = isinstance(stage, PassStage) and bool(stage.context.platform.memory)
            if until_target and is_for_target:
                break
            setting = limits if is_for_target else RunLimits() if runs_passes else None
            candidate = self._child(candidate, stage, setting)
        return candidate

    def _child(self, parent: Candidate, stage: Stage, setting: Hashable) -> Candidate:
        children = self._children.setdefault(parent, {})
        if setting not in children:
            cloner = Cloner({})
            model = parent.model if self._in_place else cloner.model(parent.model)
            trace = stage.run(model, parent, setting)
            metrics = Metrics(model, self._plan.platform)
            made = Candidate(metrics, parent, stage, setting, trace, cloner.twins)
            # Settings that give the same file share one candidate, and all that follows it.
            same = (each for each in children.values() if each.metrics.digest == metrics.digest)
            children[setting] = next(same, made)
        return children[setting]
