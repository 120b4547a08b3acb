"""Gives filters fewer bits, where the flash needs that and the accuracy allows it."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from circle_rewrite.compression.narrowing import Width
from circle_rewrite.compression.packing import Filter, packable_filters
from circle_rewrite.compression.widths import Narrower, Offer, Widths, steps_down
from circle_rewrite.ir import Buffer, Model, Quantization, Value
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.pipeline.budget import LEAST, Budget, Limit
from circle_rewrite.pipeline.candidate import Candidate, Choice, Contract, Stage, Trace
from circle_rewrite.pipeline.options import Options
from circle_rewrite.quantization.judge import Judge
from circle_rewrite.runtime import LiteRT

_FEWEST_WEIGHTS = 512
"""A smaller filter saves too little to be worth measuring."""
_RETREATS = (0, 1, 2, 4, 8, 16)
_TIGHTER_AIMS = (0.98, 0.9)
"""Savings are estimates, so the first step that should fit may just miss."""

_Step = tuple[Widths, int]
"""With the bytes that they save."""


class Storage(Protocol):
    """One way in which a later stage can store narrowed filters."""

    @property
    def needed(self) -> float:
        """The bytes to save."""

    @property
    def spare(self) -> float:
        """The instructions that packing may add."""

    @property
    def code_bytes(self) -> int:
        """What the firmware links for it, as far as that counts against the saving."""

    @property
    def widths(self) -> Sequence[Width]: ...

    def offer(self, packed: Filter) -> Offer | None: ...


class _Wish(NamedTuple):
    aim: Budget
    retreat: int
    """By how many steps to stay above the widths that hold."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Rounded(Trace):
    widths: Widths


@dataclass(frozen=True, eq=False)
class Narrow(Stage):
    """It only rounds; a later stage packs, with the same bits."""

    options: Options
    storages: Callable[[Candidate, Budget], Sequence[Storage]]
    """The least code comes first. Empty if there is nothing to save."""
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
        if (aim.ram, aim.slowdown) != (asked.ram, asked.slowdown) or not self.storages(parent, aim):
            return
        for retreat in _RETREATS:
            count = len(siblings)
            yield Choice(_Wish(aim, retreat), {Limit.FLASH})
            # They were chosen on LiteRT, and the target's kernels round differently.
            if len(siblings) == count or not siblings[-1].objections:
                break
        if aim.flash != LEAST and not retreat:
            for share in _TIGHTER_AIMS:
                yield Choice(_Wish(replace(aim, flash=aim.flash * share), 0), {Limit.FLASH})

    def run(self, model: Model, parent: Candidate, setting: _Wish | Widths | None) -> Trace:
        widths = self._widths(parent, *setting) if isinstance(setting, _Wish) else setting
        if not widths:
            return Trace()
        session = self._narrowers[parent].apply(model, widths)
        counts = sorted(Counter(width for _, width in widths).items())
        summary = ", ".join(f"{count} at {width}" for width, count in counts)
        note = f"for the flash, filters are rounded, which changes the results: {summary}"
        judge = self._judge(parent)
        return _Rounded(rewrites=session.rewrites, notes=[note], judge=judge, widths=widths)

    def revised(self, made: Candidate, result: Candidate) -> Choice | None:
        """A filter keeps its numbers if packing it turned out needless, too slow or too large."""
        if not isinstance(made.trace, _Rounded):
            return None
        layers, widths = list(made.model.main), made.trace.widths
        later = result.lineage[len(made.lineage) :]
        useful = tuple(e for e in widths if not _stays_unpacked(layers[e[0]].filter.buffer, later))
        return None if useful == widths else Choice(useful)

    def _widths(self, parent: Candidate, aim: Budget, retreat: int) -> Widths:
        """For the first storage that saves enough, or else for the one that saves most."""
        ways = [(each, _lossless(parent, each)) for each in self.storages(parent, aim)]
        best = max(0, *(_saved(offers) - storage.code_bytes for storage, offers in ways))
        chosen: Widths = ()
        for storage, lossless in ways:
            if chosen and best >= storage.needed:
                break
            steps = self._steps(parent, storage, lossless, best + storage.code_bytes)
            if len(steps := self._holding(parent, steps, storage.needed)) > retreat:
                chosen, saved = steps[-1 - retreat]
                best = saved - storage.code_bytes
        return chosen

    def _holding(self, parent: Candidate, steps: list[_Step], needed: float) -> list[_Step]:
        """Up to the first step that saves enough, or else to the last that holds with a margin."""
        steps = steps[: bisect_left(steps, needed, key=lambda step: step[1]) + 1]
        if steps and not self._holds(parent, steps[-1][0]):
            return steps[: bisect_left(steps, True, key=lambda s: not self._holds(parent, s[0]))]
        return steps

    def _steps(
        self, parent: Candidate, storage: Storage, lossless: dict[int, Offer], least: int
    ) -> list[_Step]:
        """Those that save more than `least` bytes."""
        filters = {
            place: each
            for place, each in _filters(parent).items()
            if _may_narrow(each) and storage.offer(_at_best(each))
        }
        if not filters or not (narrower := self._narrower(parent)):
            return []
        offers = {
            (place, width): found
            for place, each in filters.items()
            for width in storage.widths
            if (found := storage.offer(replace(each, stand_in=narrower.rounded(place, width)[0])))
        }
        at_any_noise = steps_down(offers, lossless, lambda *_: 0, math.inf)
        if not at_any_noise or at_any_noise[-1][1] <= least:  # That spares the measuring.
            return []
        steps = steps_down(offers, lossless, narrower.noise, storage.spare)
        return [each for each in steps if each[1] > least]

    def _narrower(self, parent: Candidate) -> Narrower | None:
        """None without samples for the main graph that can tell what is lost."""
        judge, model = self._judge(parent), parent.model
        if parent not in self._narrowers and not judge.sample_faults():
            places = [place for place, each in _filters(parent).items() if _may_narrow(each)]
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


def _filters(parent: Candidate) -> dict[int, Filter]:
    """By the place of the first layer that reads each."""
    order = {node: place for place, node in enumerate(parent.model.main)}
    return {order[each.readers[0]]: each for each in packable_filters(parent.model)}


def _stays_unpacked(buffer: Buffer | None, later: Sequence[Candidate]) -> bool:
    """Whether the last of these candidates stores a filter of the one before them as it is."""
    for each in later:
        if buffer in each.trace.packed or not (buffer := each.twins.get(buffer)):
            return False
    return any(value.buffer is buffer for value in later[-1].model.values())


def _lossless(parent: Candidate, storage: Storage) -> dict[int, Offer]:
    return {p: found for p, each in _filters(parent).items() if (found := storage.offer(each))}


def _saved(offers: dict[int, Offer]) -> int:
    return sum(each.saved_bytes for each in offers.values())


def _may_narrow(packed: Filter) -> bool:
    return len(packed.readers) == 1 and packed.size >= _FEWEST_WEIGHTS


def _at_best(packed: Filter) -> Filter:
    """With the fewest bits and scales, to see whether samples are worth reading for it."""
    numbers = (numbers_of(packed.weights) & 3) - 2
    return replace(packed, stand_in=Value.constant(numbers, Quantization.of(1)))
