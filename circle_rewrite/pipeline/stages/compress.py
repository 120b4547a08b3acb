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

_STATE_PER_PART = 500
"""What the runtime keeps in the arena for a further part of a layer, with its TFLM_DECODE."""


class Allowance:
    """The bytes that packing has to save, and the RAM and instructions that it may spend."""

    def __init__(self, parent: Candidate, aim: Budget, is_planned: bool) -> None:
        model, base, platform = parent.model, parent.baseline, parent.metrics.platform
        assert base and platform.memory
        self._memory, self._is_planned = platform.memory, is_planned
        self._cost = cost_for(model, platform.target)
        self._most_cost = min(base.cost * (1 + aim.slowdown), aim.instructions)
        self._most_ram = base.ram, float(base.loaded_ram)
        if aim.grants_ram:
            self._most_ram = aim.ram, aim.ram
        elif base.ram == math.inf:
            self._most_ram = self._ram(model)
        forecast, order = Forecast(model, self._memory), list(model.main)
        self._curve = dict(zip(order, forecast.sharing(order).curve(), strict=False))
        self._room = min(self._most_ram) - forecast.persistent()
        self.spare = self._most_cost - parent.metrics.instructions
        self.needed = platform.planned_file_bytes(model) - aim.flash
        is_unasked = aim.flash == LEAST and not aim.grants_ram
        has_decoder = DECODE in parent.metrics.operators
        self.least = kernel_bytes(DECODE) if is_unasked and not has_decoder else 0
        """A smaller saving is not worth the decoder's code."""

    def price(self, packed: Filter) -> float:
        return self._cost.total(packed.decodes())

    def load(self, packed: Filter) -> int:
        live = max(map(self._curve.__getitem__, packed.readers))
        return live + packed.decoded_bytes + _STATE_PER_PART * (packed.parts - 1)

    def fitted(self, packed: Filter, fewest: int = 1) -> Filter | None:
        """In the fewest parts that there is room for. None if it then saves nothing."""
        forms = (replace(packed, parts=parts) for parts in range(fewest, packed.most_parts + 1))
        found = next((each for each in forms if self.load(each) <= self._room), None)
        return found if found and found.saved_bytes > 0 else None

    def holds(self, packed: Metrics) -> bool:
        fits = all(a <= b for a, b in zip(self._ram(packed.model), self._most_ram, strict=True))
        return fits and packed.instructions <= self._most_cost and not packed.blockers

    def _ram(self, model: Model) -> tuple[float, float]:
        """While it loads, and afterwards."""
        memory = self._memory
        tensors = best_plan(model, memory=memory).arena_bytes if self._is_planned else None
        return declared_bytes(model, memory, tensors), ram_bytes(model, memory, tensors)


@dataclass(frozen=True, eq=False)
class Compress(PassStage):
    """Its setting is the place of each filter to pack, with its number of parts."""

    contract = Contract.TARGET_BITS

    is_planned: bool
    """Whether a memory plan follows."""

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        yield Choice(())
        if can_pack(parent, aim) and (chosen := self._chosen(parent, aim)):
            yield Choice(chosen, set(Limit) - {Limit.ACCURACY}, parent.metrics.instructions)

    def run(self, model: Model, parent: Candidate, setting: Any, stop: int | None = None) -> Trace:
        if not setting:
            return Trace()
        filters, code = packable_filters(model), kernel_bytes(DECODE)
        saved = sum(replace(filters[place], parts=parts).saved_bytes for place, parts in setting)
        note = (
            f"{'warning: ' if saved < code else ''}packed filters save about {format_size(saved)}. "
            f"The file only runs on a TFLite Micro that has {DECODE}, whose code takes about "
            f"{format_size(code)}"
        )
        packing = replace(self, passes=[pack_weights(setting)])
        return replace(PassStage.run(packing, model, parent, RunLimits(), stop), notes=[note])

    def _chosen(self, parent: Candidate, aim: Budget) -> tuple[tuple[int, int], ...]:
        """Takes the filters that save most for an instruction, and then tries them together.

        A placement can exceed its forecast, so the filter that decodes at the highest load gets
        more parts, or is given up, until the real figures hold.
        """
        if not (
            filters := [each for each in packable_filters(parent.model) if each.saved_bytes > 0]
        ):
            return ()
        allowance = Allowance(parent, aim, self.is_planned)
        places = {each.readers[0]: n for n, each in enumerate(packable_filters(parent.model))}
        prices = {each: allowance.price(each) for each in map(allowance.fitted, filters) if each}
        while True:
            taken = _best_value(prices, allowance.needed, allowance.spare)
            if sum(each.saved_bytes for each in taken) <= allowance.least:
                return ()
            chosen = tuple(sorted((places[each.readers[0]], each.parts) for each in taken))
            self.run(trial := parent.model.clone(), parent, chosen)
            if allowance.holds(Metrics(trial, parent.metrics.platform)):
                return chosen
            del prices[worst := max(taken, key=allowance.load)]
            if finer := allowance.fitted(worst, worst.parts + 1 + worst.parts // 2):
                prices[finer] = allowance.price(finer)


def can_pack(parent: Candidate, aim: Budget) -> bool:
    """Whether it runs on the target, and is too large."""
    metrics = parent.metrics
    if metrics.blockers or not parent.baseline:
        return False
    return metrics.platform.planned_file_bytes(parent.model) > aim.flash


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
