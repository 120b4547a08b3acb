"""Gives each node the form that is fastest on the target's kernels."""

import math
from collections.abc import Iterator, Sequence

from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.pipeline.budget import LEAST, Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract
from circle_rewrite.pipeline.stages.rewrite import PassStage
from circle_rewrite.rewrite.pricing import RunLimits

_RAM_HEADROOM = (0.5, 0.2, 0.06)
"""The shares of RAM that tuning may take beyond the aim, for tiling to win back."""
_MOST_NODES = 400
"""A larger graph takes too long to tune and tile again for speed alone."""
_LEANER_STEPS = (0, 0, 0, 0.25, 0.5)
"""The shares of what tuning took that it gives up in turn. 0 is a single rewrite, which often
is enough."""


class Tune(PassStage):
    """Faster forms take RAM, flash and MACs, so the choices are how much of those it may spend."""

    contract = Contract.TARGET_BITS

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        memory, base = self.context.platform.memory, parent.baseline
        if not (memory and base):
            yield Choice(RunLimits())
            return
        most, floor = min(aim.ram, base.loaded_ram), Forecast(parent.model, memory).ram()
        limits = RunLimits(most)
        if LEAST < aim.flash < math.inf:
            limits = RunLimits(
                most, aim.flash - parent.metrics.platform.planned_file_bytes(parent.model)
            )
        yield Choice(limits)

        first = siblings[0]
        if first.trace.missed_savings and aim.ram != LEAST:
            fastest = first.metrics.instructions - first.trace.missed_savings
            for share in _RAM_HEADROOM:
                more = round(max(most, floor) * (1 + share))
                is_new = siblings[-1] is first or more < siblings[-1].trace.highest_ram
                if is_new and len(parent.model.main) < _MOST_NODES:
                    yield Choice(limits._replace(ram=more), (), fastest)
            # Where the fastest forms overshoot the RAM, those that it has room for may be enough.
            helps = {Limit.INSTRUCTIONS, Limit.RAM} if aim.instructions < math.inf else set()
            if most < aim.ram < math.inf:
                yield Choice(limits._replace(ram=aim.ram), helps)
            yield Choice(limits._replace(ram=math.inf), helps)

        # A placement can exceed the forecast, and a slower form may be the easier one to tile.
        last, helps = first, {Limit.RAM, Limit.GROWTH}
        for share in _LEANER_STEPS:
            if (taken := Forecast(last.model, memory).ram()) > floor:
                less = taken - 1 - round((taken - floor) * share)
                yield Choice(limits._replace(ram=less), helps, last.metrics.instructions)
                last = siblings[-1]
        if first.trace.rewrites:
            yield Choice(RunLimits(file_bytes=0, macs=0), {*helps, Limit.FLASH, Limit.ARENA})
            yield Choice(None, {Limit.GROWTH, Limit.FLASH})
