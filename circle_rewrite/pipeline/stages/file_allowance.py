"""Which packed form of each filter a file has the time and the RAM for."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from circle_rewrite.analysis.memory.arena import best_plan
from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.analysis.memory.ram import declared_bytes, ram_bytes
from circle_rewrite.analysis.memory.sizes import sizes, stored_bytes
from circle_rewrite.compression.narrowing import Width
from circle_rewrite.compression.packing import Filter
from circle_rewrite.compression.widths import Offer
from circle_rewrite.ir import Model, Node
from circle_rewrite.pipeline.budget import LEAST, Budget
from circle_rewrite.pipeline.candidate import Candidate
from circle_rewrite.pipeline.footprint import cost_for
from circle_rewrite.pipeline.metrics import Metrics
from circle_rewrite.targets.checks.micro_kernels import one_scale_for_int4
from circle_rewrite.targets.checks.vendor_kernels import vendor_kernels

_STATE_PER_PART = 500
"""What the runtime keeps in the arena for a further part of a layer, with its TFLM_DECODE."""
_SAFE_SHARE = 0.97
"""Of the spare instructions. The rest is for joining the parts."""
_INT4 = Width(4, has_table=False, has_one_dense_scale=True)
_TABLES = [Width(bits, has_table=True) for bits in (6, 5, 4, 3, 2)]


class Means(NamedTuple):
    """What a file may hold, and the bytes that this is charged with, as for its kernels' code."""

    int4: bool
    decoder: bool
    code_bytes: int
    other_kernels: bool
    """Whether a convolution may leave XNNPACK for LiteRT's own kernel, which rounds differently."""


class FileAllowance:
    """The bytes that packing has to save, and the RAM and instructions that it may spend."""

    def __init__(
        self, parent: Candidate, aim: Budget, needed: float, means: Means, is_planned: bool
    ) -> None:
        model, base, platform = parent.model, parent.baseline, parent.metrics.platform
        self._means, self._is_planned = means, is_planned
        self._memory, self._target = platform.memory, platform.target
        self._cost = cost_for(model, platform.target)
        came_with = base.cost if base else parent.as_edited.metrics.instructions
        self._most_cost = min(came_with * (1 + aim.slowdown), aim.instructions)
        self._most_ram = aim.ram, aim.ram
        if base and not aim.grants_ram:
            self._most_ram = (
                self._ram(model) if base.ram == math.inf else (base.ram, base.loaded_ram)
            )
        self._room = min(self._most_ram)
        if self._memory:
            forecast, order = Forecast(model, self._memory), list(model.main)
            self._curve = dict(zip(order, forecast.sharing(order).curve(), strict=False))
            self._room -= forecast.persistent()
        self.spare = self._most_cost - parent.metrics.instructions
        self.needed = needed
        self.code_bytes = means.code_bytes if aim.flash == LEAST else 0
        """The least flash counts the code. A size is a limit on the file alone."""
        self.widths = [_INT4] * means.int4 + _TABLES * means.decoder

    def offer(self, packed: Filter) -> Offer | None:
        found = self.best_form(packed)
        return Offer(found.saved_bytes, self.price(found)) if found else None

    def best_form(self, packed: Filter) -> Filter | None:
        """The smallest that there is time and room for."""
        return _smallest(each for each in self._forms(packed) if self.price(each) <= self.spare)

    def prices(self, filters: list[Filter]) -> dict[Filter, float]:
        """Of the forms to choose from. Time that is left goes to a share of one more filter."""
        prices = {each: self.price(each) for each in map(self.best_form, filters) if each}
        taken = self.best_value(prices)
        left = self.spare - sum(prices[each] for each in taken)
        if left > 0 and sum(each.saved_bytes for each in taken) < self.needed:
            done = {each.readers[0] for each in taken}
            shares = (self._share(each, left) for each in filters if each.readers[0] not in done)
            if share := _smallest(filter(None, shares)):
                return {each: self.price(each) for each in (*taken, share)}
        return prices

    def best_value(self, prices: dict[Filter, float]) -> list[Filter]:
        """Filters that save the needed bytes, or as many as the spare instructions pay for."""
        needed, spare, taken = self.needed, self.spare, []
        for each in sorted(prices, key=lambda each: prices[each] / each.saved_bytes):
            if needed > 0 and prices[each] <= spare:
                taken.append(each)
                needed, spare = needed - each.saved_bytes, spare - prices[each]
        for each in sorted(taken, key=prices.__getitem__, reverse=True):
            if needed + each.saved_bytes <= 0:  # A later, larger one has made it needless.
                taken.remove(each)
                needed += each.saved_bytes
        return taken

    def _share(self, packed: Filter, spare: float) -> Filter | None:
        """With as many of its results' filters packed as these instructions pay for."""
        shares = []
        for whole in (each for each in self._forms(packed) if each.most_parts > 1):
            rows = int(whole.packed_rows * _SAFE_SHARE * spare / max(self.price(whole), spare, 1))
            plain_rows = max(whole.packed_rows - rows, whole.fewest_rows)
            shares.append(self.fitted(replace(whole, plain_rows=plain_rows)))
        return _smallest(each for each in shares if each and self.price(each) <= spare)

    def _forms(self, packed: Filter) -> list[Filter]:
        forms = [packed] if self._means.decoder else []
        int4 = replace(packed, is_int4=True)
        if self._means.int4 and int4.saved_bytes > 0 and all(map(self._takes_int4, int4.nodes())):
            forms.append(int4)
        return list(filter(None, map(self.fitted, forms)))

    def price(self, packed: Filter) -> float:
        return self._cost.total(packed.nodes()) - self._cost.total(packed.readers)

    def load(self, packed: Filter) -> int:
        """The arena's tensors while it runs, with the results of parts that wait to be joined."""
        if not self._memory:
            return 0
        layer, further_parts, unpacked = packed.readers[0], packed.further_parts, packed.part_size
        if packed.is_int4:
            before, after = map(self._memory.scratch_bytes, (layer, packed.nodes()[0]))
            unpacked = sum(after) - sum(before)
        waiting = stored_bytes(layer.output) if further_parts else 0
        return self._live(packed) + unpacked + waiting + _STATE_PER_PART * further_parts

    def _live(self, packed: Filter) -> int:
        return max(map(self._curve.__getitem__, packed.readers)) if self._memory else 0

    def fitted(self, packed: Filter, fewest: int = 1) -> Filter | None:
        """In the fewest parts that there is room for. None if it then saves nothing."""
        forms = (replace(packed, parts=parts) for parts in range(fewest, packed.most_parts + 1))
        saving = takewhile(lambda each: each.saved_bytes > 0, forms)
        room = max(self._room, self._live(packed))  # Tiles may yet make room for the layer itself.
        return next((each for each in saving if self.load(each) <= room), None)

    def holds(self, packed: Metrics) -> bool:
        fits = all(a <= b for a, b in zip(self._ram(packed.model), self._most_ram, strict=True))
        return fits and packed.instructions <= self._most_cost and not packed.blockers

    def _takes_int4(self, layer: Node) -> bool:
        """On a simulated Cortex-M55, CMSIS-NN's int4 depthwise kernel gives wrong results. The
        other checks are for TFLite Micro, where a file without a target may end up too."""
        if layer.op.depthwise or (not layer.op.has_window and one_scale_for_int4(layer)):
            return False
        target = self._target
        is_even = sizes(layer.filter)[-1] % 2 == 0  # XNNPACK takes only such dense layers.
        if not (target or (self._means.other_kernels if layer.op.has_window else is_even)):
            return False
        return not (vendor_kernels(layer) or (target and target.unsupported_reason(layer)))

    def _ram(self, model: Model) -> tuple[float, float]:
        """While it loads, and afterwards."""
        if not (memory := self._memory):
            return 0, 0
        tensors = best_plan(model, memory=memory).arena_bytes if self._is_planned else None
        return declared_bytes(model, memory, tensors), ram_bytes(model, memory, tensors)


def _smallest(forms: Iterable[Filter]) -> Filter | None:
    return max(forms, key=lambda each: each.saved_bytes, default=None)
