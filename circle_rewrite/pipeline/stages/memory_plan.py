"""Writes where each tensor lies in TFLite Micro's arena."""

from collections.abc import Iterator, Sequence

from circle_rewrite.pipeline.budget import LEAST, Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract
from circle_rewrite.pipeline.stages.rewrite import PassStage
from circle_rewrite.rewrite.pricing import RunLimits


class PlanMemory(PassStage):
    contract = Contract.GRAPH

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        yield Choice(RunLimits())
        if aim.flash == LEAST and not aim.grants_ram:
            return
        # The plan itself takes flash. One that the file came with may have to go, though.
        if siblings[0].trace.rewrites and siblings[0].metrics.flash > aim.flash:
            yield Choice(None, {Limit.FLASH})
