"""Finds the regions to tile, and how: the cheapest plans that get under each peak."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice, pairwise
from typing import NamedTuple, TypeVar

from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.analysis.memory.sizes import load_curve, sizes
from circle_rewrite.ops import Emitter
from circle_rewrite.passes.tiling.estimates import Estimator, Price
from circle_rewrite.passes.tiling.padding import absorb_pad
from circle_rewrite.passes.tiling.schedule import Schedule, Tiling
from circle_rewrite.passes.tiling.stencils import Stencil, can_be_tiled
from circle_rewrite.rewrite.refusal import REFUSALS, require

_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)
_MOST_PATCHES_ACROSS = 5
_LONGEST_STRETCH = 8
"""Where no tensor is smaller than its neighbours, a region may end every so many nodes."""
_LONGEST_REGION = 40
_SHORT_REGION = 5
"""Up to this length, a region may start and stop anywhere."""
_STEEP = 1.5
_MOST_PIECES = 150_000
"""After this many, the search only tries short regions. That bounds it on very deep models."""
_MOST_PLANS = 12
_PEAK_STEP = 0.98


class Region(NamedTuple):
    """Nodes that run one after the other, and what to do with them."""

    start: int
    stop: int
    tiling: Tiling | None
    """None where a convolution absorbs a PAD."""
    peak: int
    price: Price
    """Beyond that of the nodes as they are."""


class TilingPlan(NamedTuple):
    regions: tuple[Region, ...] = ()
    peak: int = 0
    price: Price = Price()

    @property
    def bytes(self) -> float:
        """The arena, but for the state that it holds anyway."""
        return self.peak + self.price.state

    def then(self, region: Region) -> "TilingPlan":
        peak, price = max(self.peak, region.peak), self.price.plus(region.price)
        return TilingPlan((*self.regions, region), peak, price)


Priced = TypeVar("Priced", Region, TilingPlan)


class Search:
    def __init__(self, forecast: Forecast, estimator: Estimator, allowance: Price) -> None:
        self._nodes, self._size = list(forecast.graph), forecast.size
        self._estimator, self._allowance = estimator, allowance
        self._curve = forecast.sharing(self._nodes).curve()
        self._stencils = [Stencil(n) if can_be_tiled(n) else None for n in self._nodes]
        self._last = {v: step for step, node in enumerate(self._nodes) for v in node.operands}
        self._last |= dict.fromkeys(forecast.graph.outputs, len(self._nodes))
        born = {v: step + 1 for step, node in enumerate(self._nodes) for v in node.outputs}
        spans = ((self._size(v), born.get(v, 0), last) for v, last in self._last.items())
        self._between = load_curve(spans, len(self._nodes) + 1)
        """The bytes that are live before each node, and after the last."""
        self._pieces = 0
        self._options = cache(self._find_options)
        self._plans_under = cache(self._find_plans)
        self._spans = self._find_spans()

    def plans(self, enough: float = 0) -> list[TilingPlan]:
        """For ever lower peaks, down to `enough` bytes or until added state outweighs the gain."""
        found: dict[tuple[Region, ...], TilingPlan] = {}
        limit = least = float(max(self._curve, default=0))
        while limit and least > enough and (plans := self._plans_under(limit - 1)):
            found.update((plan.regions, plan) for plan in plans)
            least = min(least, *(plan.bytes for plan in plans))
            if min(plan.price.state for plan in plans) + limit / 2 > least:
                break
            limit = min(_PEAK_STEP * limit, max(plan.peak for plan in plans))
        return list(found.values())

    def _find_plans(self, limit: float) -> list[TilingPlan]:
        """By dynamic programming over the execution order."""
        reached = [[TilingPlan()]]
        for stop, load in enumerate(self._curve, 1):
            plans = [w._replace(peak=max(w.peak, load)) for w in reached[-1] if load <= limit]
            for start in self._spans[stop]:
                if reached[start] and self._may_help(start, stop, limit):
                    fitting = _unbeaten([r for r in self._options(start, stop) if r.peak <= limit])
                    plans += [plan.then(r) for r in fitting for plan in reached[start]]
            reached.append(_unbeaten([w for w in plans if w.price.is_within(self._allowance)]))
        return reached[-1]

    def _may_help(self, start: int, stop: int, limit: float) -> bool:
        """It has to hold a peak, and must not go on for long without one."""
        high = [step for step in range(start, stop) if self._curve[step] > limit]
        if not high or max(self._between[start], self._between[stop]) > limit:
            return False
        if self._pieces > _MOST_PIECES and stop - start > _LONGEST_STRETCH:
            return False
        return max(high[0] - start, stop - high[-1]) <= _LONGEST_STRETCH // 2

    def _find_spans(self) -> list[list[int]]:
        """For each place where a region can stop, the places where it can start."""
        live, count = self._between, len(self._nodes)
        walls = {n + side for n in range(count) if not self._stencils[n] for side in (0, 1)}
        near = {n: live[n - 1 : n + 2] for n in range(1, count)}
        narrow = {0, count, *walls, *(n for n in near if min(near[n]) == live[n] < max(near[n]))}
        for left, right in pairwise(sorted(narrow)):
            narrow.update(range(left, right, _LONGEST_STRETCH))
        starts = narrow | {n for n in range(count) if live[n + 1] > _STEEP * live[n]}
        stops = narrow | {n + 1 for n in range(count) if live[n] > _STEEP * live[n + 1]}
        spans: list[list[int]] = [[] for _ in live]
        for stop in range(1, count + 1):
            for start in reversed(range(max(stop - _LONGEST_REGION, 0), stop)):
                if not self._stencils[start]:
                    break
                if stop - start <= _SHORT_REGION or (start in starts and stop in stops):
                    spans[stop].append(start)
        return spans

    def _find_options(self, start: int, stop: int) -> list[Region]:
        nodes, region = self._nodes[start:stop], list(filter(None, self._stencils[start:stop]))
        own = self._estimator.price_of(nodes)
        given = {v for node in nodes for v in node.operands} - {node.output for node in nodes}
        passing = self._between[start] - sum(map(self._size, given))
        lasting = {value for value in given if self._last[value] >= stop}
        found = list(self._absorbed(start, stop, own))
        for style in _styles(region):
            least = math.inf
            for schedule in self._schedules(region, style):
                tiling = schedule.tiling
                self._pieces += len(schedule.pieces)
                price = self._estimator.price(schedule, cuts_fast=True).plus(own, -1)
                if not price.is_within(self._allowance):
                    break
                peak = passing + self._estimator.peak(schedule, lasting)
                found.append(Region(start, stop, tiling, peak, price))
                frugal = self._estimator.price(schedule, cuts_fast=False).plus(own, -1)
                if frugal.state < price.state:
                    slowly = tiling._replace(cuts_fast=False)
                    found.append(Region(start, stop, slowly, peak, frugal))
                if tiling.parts > _COUNTS[1] and peak + price.state > least:
                    break
                least = min(least, peak + price.state)
        return found

    def _schedules(self, region: Sequence[Stencil], style: Tiling) -> Iterator[Schedule]:
        """With ever more parts, and only those that the kernels take."""
        for tiling in _counted(style, sizes(region[-1].node.output)):
            forms = (Schedule(region, t) for t in (tiling, tiling._replace(whole_strides=True)))
            yield from islice(filter(self._estimator.can_run, forms), 1)

    def _absorbed(self, start: int, stop: int, own: Price) -> Iterator[Region]:
        if stop - start == 2:
            with suppress(*REFUSALS):
                b, (pad, layer) = Emitter(), self._nodes[start:stop]
                absorb_pad(b, pad, layer)
                require(self._estimator.accepts(b.nodes, [layer]), "no kernel takes it")
                peak = self._curve[start + 1] - self._size(pad.output) + self._size(pad.x)
                price = self._estimator.price_of(b.nodes).plus(own, -1)
                yield Region(start, stop, None, peak, price)


def _styles(region: Sequence[Stencil]) -> Iterator[Tiling]:
    """Bands along the outer axes, patches, and groups of channels."""
    last, shape = region[-1], sizes(region[-1].node.output)
    axes = [axis for axis, size in enumerate(shape) if size > 1 and axis in last.axes]
    if len(shape) - 1 in axes:
        yield Tiling((-1,), 0, keeps_halo=True)
    windows = {each.node.kind for each in region if each.pads_itself}
    paddings = [(), ("CONV_2D",), ("CONV_2D", "DEPTHWISE_CONV_2D")]
    outer = [axis for axis in axes if axis < len(shape) - 1]
    for padded in dict.fromkeys(tuple(filter(windows.__contains__, each)) for each in paddings):
        for axis in outer[:1]:
            yield Tiling((axis,), 0, False, padded)
            yield from (Tiling((axis,), 0, True, padded, lead) for lead in (1, 0.4))
        if len(outer) == 2:
            yield Tiling(tuple(outer), 0, False, padded)


def _counted(style: Tiling, shape: tuple[int, ...]) -> list[Tiling]:
    most = min(shape[axis] for axis in style.axes)
    most = min(most, _MOST_PATCHES_ACROSS) if len(style.axes) > 1 else most
    return [style._replace(parts=count) for count in _COUNTS if count <= most]


def _unbeaten(plans: list[Priced]) -> list[Priced]:
    """Those that no other beats in both state and cost, thinned out evenly."""
    kept: list[Priced] = []
    for plan in sorted(plans, key=lambda each: each.price):
        if not kept or plan.price.cost < kept[-1].price.cost:
            kept.append(plan)
    return kept[: -1 : len(kept) // _MOST_PLANS + 1] + kept[-1:]
