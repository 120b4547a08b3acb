"""Runs the layers at the peak part by part, so that the arena fits."""

import math
from collections.abc import Iterator, Sequence

from circle_rewrite.pipeline.budget import LEAST, Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract
from circle_rewrite.pipeline.stages.rewrite import PassStage
from circle_rewrite.rewrite.pricing import RunLimits, TilingLimits


class Tile(PassStage):
    contract = Contract.BITS
    is_slow = True

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        yield Choice(None)
        if not (base := parent.baseline) or (ram := min(aim.ram, base.ram)) == math.inf:
            return
        cost = min(base.cost * (1 + aim.slowdown), aim.instructions)
        # The MACs that tuning added have made the model faster, so they are no slowdown.
        macs = max(base.macs, parent.metrics.footprint.macs) + base.macs * aim.slowdown
        limits = TilingLimits(
            ram,
            cost,
            macs if aim.ram < math.inf else math.inf,
            math.inf if aim.flash == LEAST else aim.flash,
            parent.metrics.platform.planned_file_bytes,
            insists=aim.ram < math.inf,
        )
        helps = {Limit.RAM, Limit.GROWTH}
        yield Choice(RunLimits(tiling=limits), helps, parent.metrics.instructions)
