"""Packs as many filters as the flash needs, and as time and RAM allow."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, NamedTuple

from circle_rewrite.analysis.memory.arena import best_plan
from circle_rewrite.analysis.memory.decoding import DECODE
from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.analysis.memory.ram import declared_bytes, ram_bytes
from circle_rewrite.analysis.memory.sizes import stored_bytes
from circle_rewrite.compression.narrowing import Width
from circle_rewrite.compression.packing import Filter, Packing, pack_weights, packable_filters
from circle_rewrite.compression.widths import Offer
from circle_rewrite.ir import Model, Node
from circle_rewrite.pipeline.budget import LEAST, Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract, Trace
from circle_rewrite.pipeline.footprint import cost_for
from circle_rewrite.pipeline.metrics import Metrics
from circle_rewrite.pipeline.stages.rewrite import PassStage
from circle_rewrite.rewrite.pricing import RunLimits
from circle_rewrite.support.sizes import format_size
from circle_rewrite.targets.checks.micro_kernels import one_scale_for_int4
from circle_rewrite.targets.checks.vendor_kernels import vendor_kernels
from circle_rewrite.targets.kernel_code import int8_kernels, kernel_bytes
from circle_rewrite.targets.target import CMSIS_NN

_STATE_PER_PART = 500
"""What the runtime keeps in the arena for a further part of a layer, with its TFLM_DECODE."""
_SAFE_SHARE = 0.97
"""Of the spare instructions. The rest is for joining the parts."""
_WORTH_A_NEWER_RUNTIME = 0.02
"""Of the file. A few small numbers, as in a filter that only selects, are no reason for int4."""
_INT4 = Width(4, has_table=False, has_one_dense_scale=True)
_TABLES = [Width(bits, has_table=True) for bits in (6, 5, 4, 3, 2)]
_INT4_NOTE = "int4 filters need TFLite 2.12 or a TFLite Micro from 2024, and Vela takes none"


class Means(NamedTuple):
    """What a file may hold, and the bytes that this is charged with, as for its kernels' code."""

    int4: bool
    decoder: bool
    code_bytes: int


class Allowance:
    """The bytes that packing has to save, and the RAM and instructions that it may spend."""

    def __init__(self, parent: Candidate, aim: Budget, means: Means, is_planned: bool) -> None:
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
        self.needed = _file_bytes(parent) - aim.flash
        self.code_bytes = means.code_bytes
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
        taken = _best_value(prices, self.needed, self.spare)
        left = self.spare - sum(prices[each] for each in taken)
        if left > 0 and sum(each.saved_bytes for each in taken) < self.needed:
            done = {each.readers[0] for each in taken}
            shares = (self._share(each, left) for each in filters if each.readers[0] not in done)
            if share := _smallest(filter(None, shares)):
                return {each: self.price(each) for each in (*taken, share)}
        return prices

    def _share(self, packed: Filter, spare: float) -> Filter | None:
        """With as many of its results' filters packed as these instructions pay for."""
        shares = []
        for whole in (each for each in self._forms(packed) if each.most_parts > 1):
            rows = int(whole.packed_rows * _SAFE_SHARE * spare / max(self.price(whole), spare, 1))
            shares.append(self.fitted(replace(whole, plain_rows=whole.packed_rows - rows)))
        return _smallest(each for each in shares if each and self.price(each) <= spare)

    def _forms(self, packed: Filter) -> list[Filter]:
        forms = [packed] if self._means.decoder else []
        int4 = replace(packed, is_int4=True)
        if self._means.int4 and int4.saved_bytes > 0 and all(map(self._takes, int4.nodes())):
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
        live = max(map(self._curve.__getitem__, packed.readers))
        return live + unpacked + waiting + _STATE_PER_PART * further_parts

    def fitted(self, packed: Filter, fewest: int = 1) -> Filter | None:
        """In the fewest parts that there is room for. None if it then saves nothing."""
        forms = (replace(packed, parts=parts) for parts in range(fewest, packed.most_parts + 1))
        saving = takewhile(lambda each: each.saved_bytes > 0, forms)
        return next((each for each in saving if self.load(each) <= self._room), None)

    def holds(self, packed: Metrics) -> bool:
        fits = all(a <= b for a, b in zip(self._ram(packed.model), self._most_ram, strict=True))
        return fits and packed.instructions <= self._most_cost and not packed.blockers

    def _takes(self, int4_layer: Node) -> bool:
        """On a simulated Cortex-M55, CMSIS-NN's int4 depthwise kernel gives wrong results. The
        other checks are for TFLite Micro, where a file without a target may end up too."""
        is_dense = not int4_layer.op.has_window
        if int4_layer.op.depthwise or (is_dense and one_scale_for_int4(int4_layer)):
            return False
        target = self._target
        return not (
            vendor_kernels(int4_layer) or (target and target.unsupported_reason(int4_layer))
        )

    def _ram(self, model: Model) -> tuple[float, float]:
        """While it loads, and afterwards."""
        if not (memory := self._memory):
            return 0, 0
        tensors = best_plan(model, memory=memory).arena_bytes if self._is_planned else None
        return declared_bytes(model, memory, tensors), ram_bytes(model, memory, tensors)


@dataclass(frozen=True, eq=False)
class Compress(PassStage):
    """Its setting is a `Packing` for each filter to pack."""

    contract = Contract.TARGET_BITS

    is_planned: bool
    """Whether a memory plan follows."""
    may_decode: bool
    has_resolver: bool
    """Whether a C array follows, whose resolver has smaller kernels for int8 alone."""

    def allowances(self, parent: Candidate, aim: Budget) -> list[Allowance]:
        """The least code comes first. Empty unless it runs on the target, and is too large."""
        metrics = parent.metrics
        if metrics.blockers or _file_bytes(parent) <= aim.flash:
            return []
        target = metrics.platform.target
        lean = int8_kernels(parent.model, target) if self.has_resolver else {}
        layers = lean.keys() & {"CONV_2D", "FULLY_CONNECTED"}
        int4_code = sum(kernel_bytes(kind) - kernel_bytes(lean[kind]) for kind in layers)
        # ESP-NN leaves int4 to the reference kernels, which are far slower than their price.
        has_int4 = not target or CMSIS_NN in target.libraries
        worth = max(int4_code, round(_WORTH_A_NEWER_RUNTIME * metrics.flash))
        choices = [Means(True, False, worth)] if has_int4 else []
        if self.may_decode:
            code = 0 if DECODE in metrics.operators else kernel_bytes(DECODE)
            choices.append(Means(has_int4 and not int4_code, True, code))
        return [Allowance(parent, aim, means, self.is_planned) for means in choices]

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        """The least flash counts the code. A size is a limit on the file alone."""
        yield Choice(())
        best, chosen = 0, None
        for allowance in self.allowances(parent, aim):
            code = allowance.code_bytes if aim.flash == LEAST else 0
            if best < allowance.needed and (found := self._chosen(parent, allowance, best + code)):
                best, chosen = found[0] - code, found[1]
        if chosen:
            yield Choice(chosen, set(Limit) - {Limit.ACCURACY}, parent.metrics.instructions)

    def run(self, model: Model, parent: Candidate, setting: Any, stop: int | None = None) -> Trace:
        if not setting:
            return Trace()
        filters, code = packable_filters(model), kernel_bytes(DECODE)
        packed = [each.among(filters) for each in setting]
        notes = [_INT4_NOTE] if any(each.is_int4 for each in packed) else []
        if saved := sum(each.saved_bytes for each in packed if not each.is_int4):
            notes.append(
                f"{'warning: ' if saved < code else ''}packed filters save about "
                f"{format_size(saved)}. The file only runs on a TFLite Micro that has {DECODE}, "
                f"whose code takes about {format_size(code)}"
            )
        packing = replace(self, passes=[pack_weights(setting)])
        return replace(PassStage.run(packing, model, parent, RunLimits(), stop), notes=notes)

    def _chosen(
        self, parent: Candidate, allowance: Allowance, least: int
    ) -> tuple[int, tuple[Packing, ...]] | None:
        """Takes the filters that save most for an instruction, if that is more than `least` bytes.

        A placement can exceed its forecast, so the filter that unpacks at the highest load gets
        more parts, or is given up, until the real figures hold.
        """
        filters = packable_filters(parent.model)
        places = {each.readers[0]: place for place, each in enumerate(filters)}
        prices = allowance.prices(filters)
        while True:
            taken = _best_value(prices, allowance.needed, allowance.spare)
            if (saved := sum(each.saved_bytes for each in taken)) <= least:
                return None
            chosen = tuple(
                sorted(
                    Packing(places[e.readers[0]], e.is_int4, e.parts, e.plain_rows) for e in taken
                )
            )
            self.run(trial := parent.model.clone(), parent, chosen)
            if allowance.holds(Metrics(trial, parent.metrics.platform)):
                return saved, chosen
            del prices[worst := max(taken, key=allowance.load)]
            if finer := allowance.fitted(worst, worst.parts + 1 + worst.parts // 2):
                prices[finer] = allowance.price(finer)


def _smallest(forms: Iterable[Filter]) -> Filter | None:
    return max(forms, key=lambda each: each.saved_bytes, default=None)


def _file_bytes(candidate: Candidate) -> int:
    metrics, platform = candidate.metrics, candidate.metrics.platform
    return platform.planned_file_bytes(candidate.model) if platform.memory else metrics.flash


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
