"""Packs as many filters as the flash needs, and as time and RAM allow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from circle_rewrite.analysis.memory.arena import best_plan
from circle_rewrite.analysis.memory.decoding import DECODE
from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.analysis.memory.ram import declared_bytes, ram_bytes
from circle_rewrite.compression.packing import Filter, pack_weights, packable_filters
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.budget import LEAST, Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract, Trace
from circle_rewrite.pipeline.footprint import cost_for
from circle_rewrite.pipeline.metrics import Metrics
from circle_rewrite.pipeline.stages.rewrite import PassStage
from circle_rewrite.rewrite.pricing import RunLimits
from circle_rewrite.support.sizes import format_size
from circle_rewrite.targets.kernel_code import kernel_bytes


@dataclass(frozen=True, eq=False)
class Compress(PassStage):
    """Its setting is the places of the filters to pack."""

    contract = Contract.TARGET_BITS

    is_planned: bool
    """Whether a memory plan follows."""

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        yield Choice(())
        if parent.metrics.blockers or not parent.baseline:
            return
        needed = parent.metrics.platform.planned_file_bytes(parent.model) - aim.flash
        if needed > 0 and (places := self._places(parent, aim, needed)):
            yield Choice(places, set(Limit) - {Limit.ACCURACY}, parent.metrics.instructions)

    def run(self, model: Model, parent: Candidate, setting: Any, stop: int | None = None) -> Trace:
        if not setting:
            return Trace()
        packing = replace(self, passes=[pack_weights(setting)])
        note = (
            f"filters are stored packed ({len(setting)}), so the file only runs on a TFLite Micro "
            f"that has {DECODE}, whose code takes about {format_size(kernel_bytes(DECODE))}"
        )
        return replace(PassStage.run(packing, model, parent, RunLimits(), stop), notes=[note])

    def _places(self, parent: Candidate, aim: Budget, needed: float) -> tuple[int, ...]:
        """Takes the filters that save most for an instruction, and then tries them together.

        A placement can exceed its forecast, so the filter that decodes at the highest load is
        given up until the real figures hold.
        """
        model, base, memory = parent.model, parent.baseline, self.context.platform.memory
        assert base and memory
        cost = cost_for(model, self.context.platform.target)
        most_cost = min(base.cost * (1 + aim.slowdown), aim.instructions)
        most_ram = self._ram_limits(parent, aim)
        filters = packable_filters(model)
        prices = {each: cost.total(each.decodes()) for each in filters if each.saved_bytes > 0}
        if not prices:
            return ()
        forecast, order = Forecast(model, memory), list(model.main)
        curve = dict(zip(order, forecast.sharing(order).curve(), strict=False))
        loads = {each: max(map(curve.__getitem__, each.readers)) + each.size for each in prices}
        room = min(most_ram) - forecast.persistent()
        prices = {each: price for each, price in prices.items() if loads[each] <= room}
        # The least flash is that of the whole firmware, which may have to add the decoder.
        least = kernel_bytes(DECODE) if aim.flash == LEAST else 0
        least = 0 if DECODE in parent.metrics.operators else least
        while True:
            taken = _best_value(prices, needed, most_cost - parent.metrics.instructions)
            if sum(each.saved_bytes for each in taken) <= least:
                return ()
            places = tuple(sorted(map(filters.index, taken)))
            self.run(trial := model.clone(), parent, places)
            metrics = Metrics(trial, parent.metrics.platform)
            fits = all(a <= b for a, b in zip(self._ram(trial), most_ram, strict=True))
            if fits and metrics.instructions <= most_cost and not metrics.blockers:
                return places
            del prices[max(taken, key=loads.__getitem__)]

    def _ram_limits(self, parent: Candidate, aim: Budget) -> tuple[float, float]:
        """What `max_ram` grants, or else what the model came with."""
        base = parent.baseline
        assert base
        if aim.grants_ram:
            return aim.ram, aim.ram
        return (base.ram, base.loaded_ram) if base.ram < math.inf else self._ram(parent.model)

    def _ram(self, model: Model) -> tuple[float, float]:
        """While it loads, and afterwards."""
        memory = self.context.platform.memory
        assert memory
        tensors = best_plan(model, memory=memory).arena_bytes if self.is_planned else None
        return declared_bytes(model, memory, tensors), ram_bytes(model, memory, tensors)


def _best_value(prices: dict[Filter, float], needed: float, spare: float) -> list[Filter]:
    """Filters that save the needed bytes, or as many as the spare instructions pay for."""
    taken = []
    for each in sorted(prices, key=lambda each: prices[each] / each.saved_bytes):
        if needed > 0 and prices[each] <= spare:
            taken.append(each)
            needed, spare = needed - each.saved_bytes, spare - prices[each]
    for each in sorted(taken, key=prices.__getitem__, reverse=True):
        if needed + each.saved_bytes <= 0:  # A later, larger one has made it needless.
            taken.remove(each)
            needed += each.saved_bytes
    return taken
