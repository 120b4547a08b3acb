"""Tiles a model until its whole arena fits."""

import math
from collections.abc import Sequence

from circle_rewrite.analysis.memory.arena import best_plan
from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.analysis.memory.ram import declared_bytes
from circle_rewrite.ir import Model
from circle_rewrite.passes.tiling.building import build
from circle_rewrite.passes.tiling.estimates import Estimator, Price
from circle_rewrite.passes.tiling.padding import absorb_pad
from circle_rewrite.passes.tiling.schedule import Schedule
from circle_rewrite.passes.tiling.search import Region, Search, TilingPlan
from circle_rewrite.passes.tiling.stencils import Stencil
from circle_rewrite.rewrite import ANY_SCALE, Pass, Session
from circle_rewrite.rewrite.pricing import TilingLimits

tile_to_fit = Pass(
    "tile_to_fit",
    "The layers at the peak run in bands, patches or groups of channels, to meet `--max-ram`.",
    grows_file=True,
    needs_target=True,
)

_PACKING_ROOM = 0.85
"""Plans further under the budget take long to find, so they wait until the others have failed."""
_MOST_TRIALS = 14
_GOLDEN_STEP = 0.382
_MOST_TRIED_NODES = 1200
"""Estimates cannot tell how tightly a plan can be packed, so the best are built and planned."""


@tile_to_fit.model_step
def tile_regions(session: Session) -> None:
    """The cheapest tiling that fits the budget, or else the smallest"""
    budget, forecast = session.pricing.limits.tiling, session.pricing.forecast
    if not (budget and forecast):
        return
    apply_regions(session, _Fitting(session, budget, forecast).best().regions)


class _Fitting:
    def __init__(self, session: Session, budget: TilingLimits, forecast: Forecast) -> None:
        self._session, self._budget, self._forecast = session, budget, forecast
        self._estimator = Estimator(session, forecast)
        self._tried_nodes = 0
        self._rams: dict[TilingPlan, float] = {TilingPlan(): self._planned_ram(session.model)}

    def best(self) -> TilingPlan:
        rams, most = self._rams, self._budget.ram
        if rams[TilingPlan()] > most:
            allowance = self._allowance(self._session.model)
            search = Search(self._forecast, self._estimator, allowance)
            self._try_by_cost(search.plans(_PACKING_ROOM * (most - self._forecast.persistent())))
            if self._budget.insists and min(rams.values()) > most and (plans := search.plans()):
                self._try_by_cost(plans)
                self._try_near_lowest(plans)
        return min(rams, key=lambda plan: (max(rams[plan], most), plan.price.cost))

    def _try_by_cost(self, plans: list[TilingPlan]) -> None:
        """After a miss, the next plan has to promise less RAM by a part of what was missed."""
        most = self._budget.ram
        room = most - self._forecast.persistent()
        for plan in sorted(plans, key=lambda each: each.price.cost):
            if plan.bytes <= room and self._tried_nodes < _MOST_TRIED_NODES:
                if (ram := self._try(plan)) <= most:
                    return
                room = plan.bytes - (ram - most) / 4 if ram < math.inf else room

    def _try_near_lowest(self, plans: list[TilingPlan]) -> None:
        """The lowest estimates are for intricate plans, which pack badly.

        So each trial picks a bound between the lowest estimate and the least RAM reached so far,
        and takes the simplest plan under it: by its file size, or in turns by its count of regions.
        Steps of the golden section spread the bounds evenly, however early the trials end.
        """
        rams, lowest = self._rams, min(plan.bytes for plan in plans)
        floor, enough = self._forecast.persistent() + lowest, self._tried_nodes + _MOST_TRIED_NODES
        for turn in range(_MOST_TRIALS):
            bound = lowest + (min(rams.values()) - floor) * (turn * _GOLDEN_STEP % 1)
            near = [plan for plan in plans if plan.bytes <= bound and plan not in rams]
            if near and min(rams.values()) > self._budget.ram and self._tried_nodes < enough:
                self._try(
                    min(near, key=lambda p: (len(p.regions) * (turn % 2), p.price.file_bytes))
                )

    def _allowance(self, model: Model) -> Price:
        """What is left of the budget."""
        budget, cost = self._budget, self._session.pricing.cost
        size = budget.file_bytes_of(model) if budget.file_bytes < math.inf else 0
        return Price(
            math.inf,
            budget.cost - cost.of_model(model),
            budget.macs - cost.macs_of(model),
            budget.file_bytes - size,
        )

    def _planned_ram(self, model: Model) -> int:
        memory = self._forecast.memory
        return declared_bytes(model, memory, best_plan(model, memory=memory).arena_bytes)

    def _try(self, plan: TilingPlan) -> float:
        """Bands leave their result below their input. Back to front, they leave it above."""
        ram, promised = self._ram_of(plan), self._forecast.persistent() + plan.bytes
        packs_badly = math.inf > ram > max(self._budget.ram, 1.01 * promised)
        return min(ram, self._ram_of(_alternating(plan))) if packs_badly else ram

    def _ram_of(self, plan: TilingPlan) -> float:
        if plan in self._rams:
            return self._rams[plan]
        trial = self._session.trial()
        is_allowed = apply_regions(trial, plan.regions) and min(self._allowance(trial.model)) >= 0
        self._tried_nodes += len(trial.model.main)
        self._rams[plan] = self._planned_ram(trial.model) if is_allowed else math.inf
        return self._rams[plan]


def _alternating(plan: TilingPlan) -> TilingPlan:
    """Every second region runs back to front, where it can."""
    regions: list[Region] = []
    is_backwards = False
    for region in plan.regions:
        tiling = region.tiling
        is_backwards = bool(tiling and regions and not tiling.keeps_halo and not is_backwards)
        tiling = tiling and tiling._replace(is_backwards=is_backwards)
        regions.append(region._replace(tiling=tiling))
    return plan._replace(regions=tuple(regions))


def apply_regions(session: Session, regions: Sequence[Region]) -> bool:
    """Whether the target takes every region."""
    order = list(session.model.main)
    for region in regions:
        nodes = order[region.start : region.stop]
        with session.transaction(nodes[-1]) as edit:
            b = edit.builder(nodes[0], *nodes[1:], quantized=ANY_SCALE)
            if region.tiling:
                schedule = Schedule(list(map(Stencil, nodes)), region.tiling)
                results = build(b, schedule, region.tiling.cuts_fast)
            else:
                results = [(nodes[1].output, absorb_pad(b, *nodes))]
            for old, new in results:
                edit.replace(old, new)
        if not edit.committed:
            return False
    return True
