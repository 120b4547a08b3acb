"""Gives filters fewer bits, where the flash needs that and the accuracy allows it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from circle_rewrite.compression.packing import Filter, packable_filters
from circle_rewrite.compression.widths import WIDTHS, Narrower, Offer, Widths, steps_down
from circle_rewrite.ir import Model
from circle_rewrite.pipeline.budget import Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract, Stage, Trace
from circle_rewrite.pipeline.options import Options
from circle_rewrite.pipeline.stages.compress import Allowance, can_pack
from circle_rewrite.quantization.judge import Judge
from circle_rewrite.runtime import LiteRT

_FEWEST_WEIGHTS = 1024
"""A smaller filter saves hardly more than its decoding takes."""
_MOST_RETREATS = 2


class _Wish(NamedTuple):
    aim: Budget
    retreat: int
    """By how many steps to stay above the widths that hold."""


@dataclass(frozen=True, eq=False)
class Narrow(Stage):
    """It only rounds; `Compress` then packs, with the same bits."""

    options: Options
    is_planned: bool
    _judges: list[Judge] = field(default_factory=list)
    _narrowers: dict[Candidate, Narrower] = field(default_factory=dict)
    _verdicts: dict[tuple[Candidate, Widths], bool] = field(default_factory=dict)

    contract = Contract.ACCURACY
    is_slow = True

    def choices(
        self, parent: Candidate, aim: Budget, siblings: Sequence[Candidate]
    ) -> Iterator[Choice]:
        """The widths are only sought once all that keeps the bits has fallen short."""
        yield Choice(None)
        asked = self.options.budget
        if (aim.ram, aim.slowdown) != (asked.ram, asked.slowdown) or not can_pack(parent, aim):
            return
        for retreat in range(_MOST_RETREATS + 1):
            count = len(siblings)
            yield Choice(_Wish(aim, retreat), {Limit.FLASH})
            # They were chosen on LiteRT, and the target's kernels round differently.
            if len(siblings) == count or not siblings[-1].objections:
                return

    def run(self, model: Model, parent: Candidate, setting: _Wish | None) -> Trace:
        if not setting or not (widths := self._widths(parent, *setting)):
            return Trace()
        session = self._narrowers[parent].apply(model, widths)
        counts = sorted(Counter(bits for _, bits in widths).items())
        summary = ", ".join(f"{count} at {bits} bits" for bits, count in counts)
        note = f"for the flash, filters are rounded, which changes the results: {summary}"
        return Trace(rewrites=session.rewrites, notes=[note], judge=self._judge(parent))

    def _widths(self, parent: Candidate, aim: Budget, retreat: int) -> Widths:
        """The first step that saves enough, or else the last one that holds with a margin."""
        allowance = Allowance(parent, aim, self.is_planned)
        steps = [each for each in self._steps(parent, allowance) if each[1] > allowance.least]
        enough = bisect_left(steps, allowance.needed, key=lambda step: step[1])
        widths = [each for each, _ in steps[: enough + 1]]
        if widths and not self._holds(parent, widths[-1]):
            widths = widths[: bisect_left(widths, True, key=lambda w: not self._holds(parent, w))]
        return widths[-1 - retreat] if len(widths) > retreat else ()

    def _steps(self, parent: Candidate, allowance: Allowance) -> list[tuple[Widths, int]]:
        def offer(packed: Filter) -> Offer | None:
            found = allowance.fitted(packed)
            return Offer(found.saved_bytes, allowance.price(found)) if found else None

        order = {node: place for place, node in enumerate(parent.model.main)}
        filters = {order[each.readers[0]]: each for each in packable_filters(parent.model)}
        lossless = {
            p: o for p, f in filters.items() if (o := offer(f)) and o.price < allowance.spare
        }
        filters = {
            place: each
            for place, each in filters.items()
            if len(each.readers) == 1 and each.size >= _FEWEST_WEIGHTS and offer(_at_best(each))
        }
        if not filters or not (narrower := self._narrower(parent)):
            return []
        offers = {
            (place, bits): found
            for place, each in filters.items()
            for bits in WIDTHS
            if (found := offer(replace(each, numbers=narrower.rounded(place, bits).weights)))
        }
        return steps_down(offers, lossless, narrower.noise, allowance.spare)

    def _narrower(self, parent: Candidate) -> Narrower | None:
        """None without samples for the main graph that can tell what is lost."""
        judge, model = self._judge(parent), parent.model
        if parent not in self._narrowers and not judge.sample_faults():
            large = (each for each in packable_filters(model) if each.size >= _FEWEST_WEIGHTS)
            readers = {each.readers[0] for each in large}
            places = [place for place, node in enumerate(model.main) if node in readers]
            for samples in (split.calibration for split in judge.splits):
                if samples.entry.graph_in(model) is model.main:
                    litert = LiteRT(self.options.timeout)
                    self._narrowers[parent] = Narrower(model, places, samples, litert)
                    break
        return self._narrowers.get(parent)

    def _holds(self, parent: Candidate, widths: Widths) -> bool:
        if (parent, widths) not in self._verdicts:
            judge, model = self._judge(parent), self._narrowers[parent].model_with(widths)
            found = judge.measure(model, "choice", on_target=False)
            self._verdicts[parent, widths] = not judge.objections(found, with_margin=True)
        return self._verdicts[parent, widths]

    def _judge(self, parent: Candidate) -> Judge:
        if not self._judges:
            reference, options = parent.as_edited.model, self.options
            target = parent.metrics.platform.target
            self._judges.append(
                parent.judge or Judge(reference, options, target, options.timeout, fits=True)
            )
        return self._judges[0]


def _at_best(packed: Filter) -> Filter:
    """With the fewest bits, to see whether samples are worth reading for it."""
    numbers = packed.weights.array
    assert numbers is not None
    return replace(packed, numbers=(numbers & 3) + 1)
