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
from circle_rewrite.passes.tiling.search import Region, Search, Way
from circle_rewrite.passes.tiling.stencils import Stencil
from circle_rewrite.rewrite import ANY_SCALE, Pass, Session
from circle_rewrite.rewrite.pricing import TilingLimits

tile_to_fit = Pass(
    "tile_to_fit",
    "The layers at the peak run in bands, patches or groups of channels, to meet `--max-ram`.",
    grows_file=True,
    needs_target=True,
)

_MOST_TRIALS = 14
_MOST_TRIED_NODES = 1200
"""Estimates cannot tell how tightly a way can be packed, so the best are built and planned."""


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
        self._estimator = Estimator(forecast.graph, session.pricing.cost, forecast.memory)
        self._tried_nodes = 0
        self._rams: dict[Way, float] = {Way(): self._planned_ram(session.model)}

    def best(self) -> Way:
        rams, most = self._rams, self._budget.ram
        if rams[Way()] <= most:
            return Way()
        ways = Search(self._forecast, self._estimator, self._allowance(self._session.model)).ways()
        state = self._forecast.persistent()
        # After a miss, the next way has to promise less RAM by a part of what was missed.
        room = float(most - state)
        for way in sorted(ways, key=lambda each: each.price.cost):
            if way.bytes <= room and self._tried_nodes < _MOST_TRIED_NODES:
                if (ram := self._try(way)) <= most:
                    break
                room = way.bytes - (ram - most) / 4 if ram < math.inf else room
        if not self._budget.insists:
            return self._nearest()
        # The lowest estimates are for intricate ways, which pack badly. So simpler ones follow.
        lowest = min((way.bytes for way in ways), default=math.inf)
        enough = self._tried_nodes + _MOST_TRIED_NODES
        for turn in range(_MOST_TRIALS):
            reach = (min(rams.values()) - state - lowest) * (turn * 0.382 % 1)
            near = [way for way in ways if way.bytes <= lowest + reach and way not in rams]
            if near and min(rams.values()) > most and self._tried_nodes < enough:
                self._try(
                    min(near, key=lambda way: (len(way.regions) * (turn % 2), way.price.file_bytes))
                )
        return self._nearest()

    def _nearest(self) -> Way:
        rams, most = self._rams, self._budget.ram
        return min(rams, key=lambda way: (max(rams[way], most), way.price.cost))

    def _allowance(self, model: Model) -> Price:
        """What is left of the budget."""
        budget, now = self._budget, self._estimator.price_of(list(model.main))
        size = budget.file_bytes_of(model) if budget.file_bytes < math.inf else 0
        return Price(
            math.inf, budget.cost - now.cost, budget.macs - now.macs, budget.file_bytes - size
        )

    def _planned_ram(self, model: Model) -> int:
        memory = self._forecast.memory
        return declared_bytes(model, memory, best_plan(model, memory=memory).arena_bytes)

    def _try(self, way: Way) -> float:
        """Bands leave their result below their input. Back to front, they leave it above."""
        self._plan(way)
        if (
            math.inf
            > self._rams[way]
            > max(self._budget.ram, 1.01 * (self._forecast.persistent() + way.bytes))
        ):
            return min(self._rams[way], self._plan(_alternating(way)))
        return self._rams[way]

    def _plan(self, way: Way) -> float:
        if way in self._rams:
            return self._rams[way]
        trial = self._session.trial()
        is_allowed = apply_regions(trial, way.regions) and min(self._allowance(trial.model)) >= 0
        self._tried_nodes += len(trial.model.main)
        self._rams[way] = self._planned_ram(trial.model) if is_allowed else math.inf
        return self._rams[way]


def _alternating(way: Way) -> Way:
    """Every second region runs back to front, where it can."""
    regions: list[Region] = []
    is_backwards = False
    for region in way.regions:
        tiling = region.tiling
        is_backwards = bool(tiling and regions and not tiling.keeps_halo and not is_backwards)
        regions.append(
            region._replace(tiling=tiling and tiling._replace(is_backwards=is_backwards))
        )
    return way._replace(regions=tuple(regions))


def apply_regions(session: Session, regions: Sequence[Region]) -> bool:
    """Whether the target takes every region."""
    order = list(session.model.main)
    for region in regions:
        nodes = order[region.start : region.stop]
        with session.transaction(nodes[-1]) as edit:
            b = edit.builder(nodes[0], *nodes[1:], quantized=ANY_SCALE)
            if region.tiling:
                results = build(
                    b, Schedule(list(map(Stencil, nodes)), region.tiling), region.tiling.cuts_fast
                )
            else:
                results = [(nodes[1].output, absorb_pad(b, *nodes))]
            for old, new in results:
                edit.replace(old, new)
        if not edit.committed:
            return False
    return True
