"""Holds a model for TFLite Micro to the RAM that it came with, or to the user's budget.

The transaction prices each edit by the bytes that live at once. No placement is smaller than that,
but one can be larger, and tiling can make room. So a run may be repeated on other terms.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from circle_rewrite.analysis.memory.arena import current_plan
from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.analysis.memory.model import REFERENCE
from circle_rewrite.analysis.memory.ram import declared_bytes, ram_bytes
from circle_rewrite.ir import Model
from circle_rewrite.ir.rollback import Snapshot
from circle_rewrite.pipeline.footprint import cost_for, file_bytes, footprint
from circle_rewrite.pipeline.options import Options
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.driver import UNTUNED
from circle_rewrite.rewrite.pricing import Budget, Pricing
from circle_rewrite.targets import blockers

_WORTH_ANOTHER_RUN = 0.01
"""The share of the cost that tuning has to forgo for lack of RAM."""
_MOST_NODES = 400
"""A larger graph takes too long to rewrite again for speed alone."""
_LOANS = (0.5, 0.2, 0.06)
"""The shares of RAM that tuning may take, if tiling is to win them back."""
_LEANER_RUNS = 3


class Terms(NamedTuple):
    """What one run is priced by. See `Pricing`."""

    most_ram: int = 0
    budget: Budget | None = None
    spare_macs: float = math.inf
    is_frozen: bool = False


class _Outcome(NamedTuple):
    ram: int
    forecast: int
    """What the transaction took the RAM to be."""
    cost: float
    terms: Terms
    session: Session
    state: Snapshot


class RamLimit:
    def __init__(self, model: Model, options: Options, run: Callable[[Pricing], Session]) -> None:
        self._model, self._options, self._run = model, options, run
        self._target = options.loaded_target()
        self._cost = cost_for(model, self._target)
        is_planned = current_plan(model) and not self._target
        self._memory = self._cost.memory or (REFERENCE if is_planned else None)

    def run_on(self, terms: Terms) -> Session:
        model, most = self._model, self._options.max_bytes
        return self._run(
            Pricing(
                cost=self._cost,
                named=self._options.named_passes(),
                forecast=Forecast(model, self._memory) if self._memory else None,
                spare_file_bytes=most - file_bytes(model) if most else math.inf,
                **terms._asdict(),
            )
        )

    def best_run(self) -> tuple[Session, Terms]:
        """Leaves the model as the cheapest run that fits made it, or else the smallest."""
        model, memory = self._model, self._memory
        if not memory:
            return self.run_on(Terms()), Terms()
        self._start, self._before = Snapshot(model), declared_bytes(model, memory)
        # A model that has to be lowered first has no RAM that it ran in.
        self._ran = not (self._target and blockers(model, self._target))
        self._untouched = footprint(model, self._target)
        most, own = self._options.ram_budget, Terms(ram_bytes(model, memory))
        tried = [self._attempt(own)] if most != 0 or not self._ran else []
        if most is not None and not (tried and tried[0].ram <= most):
            tried = self._within_budget(tried, most)
        elif self._target and "tile_to_fit" in self._target.passes:
            tried += self._with_room_for_tuning(tried[0])
        # Fewer and fewer edits, until it is no larger than it was.
        for terms in (own, Terms(), Terms(is_frozen=True)) if self._ran else ():
            if min(e.ram for e in tried) > self._before and terms not in (e.terms for e in tried):
                tried.append(self._attempt(terms))
        limit = self._before if most is None else min(most, self._before if self._ran else most)
        best = min(tried, key=lambda each: (max(each.ram, limit), each.cost))
        best.state.restore()
        return best.session, best.terms

    def _with_room_for_tuning(self, plain: _Outcome) -> Iterator[_Outcome]:
        """A little tiling can pay for the RAM that faster kernels need."""
        budget = Budget(self._before, self._untouched.cost, math.inf, self._most_bytes())
        if self._is_short_of_ram(plain) and (self._ran or plain.ram <= self._before):
            yield from self._with_loans(plain.terms.most_ram, Terms(0, budget))
        elif self._ran and plain.ram > self._before:
            yield from self._with_less_tuning(plain, budget)

    def _with_less_tuning(self, plain: _Outcome, budget: Budget) -> Iterator[_Outcome]:
        """For a placement that took more than was forecast. Tiling is slower, so it comes last."""
        last, excess = plain, plain.ram - self._before
        for _ in range(_LEANER_RUNS if plain.session.pricing.forgone else 0):
            yield (last := self._attempt(Terms(last.forecast - excess)))
            if self._is_short_of_ram(last):
                break  # That gave up too much speed, which tiling may keep.
            if last.ram <= self._before:
                return
        yield self._attempt(plain.terms._replace(budget=budget))

    def _with_loans(self, ram: int, terms: Terms) -> Iterator[_Outcome]:
        taken = math.inf
        for most in (round(ram * (1 + share)) for share in _LOANS):
            if most < taken:  # Or else the run would be the last one again.
                yield (outcome := self._attempt(terms._replace(most_ram=most)))
                if terms.budget and outcome.ram <= terms.budget.ram:
                    return
                taken = outcome.session.pricing.highest_ram

    def _within_budget(self, plain: list[_Outcome], most: int) -> list[_Outcome]:
        """A model that had to be lowered first is held to what that made of it."""
        base = self._untouched
        if not self._ran:
            base = footprint(plain[0].session.checkpoints.get(UNTUNED, self._model), self._target)
        share = self._options.max_slowdown / 100
        budget = Budget(most, base.cost * (1 + share), base.macs * (1 + share), self._most_bytes())
        tried = [self._attempt(Terms(0, budget, 0))]
        if tried[0].ram <= most and self._is_short_of_ram(tried[0]):
            tried += self._with_loans(plain[0].ram, Terms(0, budget, base.macs * share / 2))
        return tried

    def _attempt(self, terms: Terms) -> _Outcome:
        model = self._model
        self._start.restore()
        session, now = self.run_on(terms), footprint(model, self._target)
        assert self._memory
        ram = declared_bytes(model, self._memory)
        if self._ran and now.ram_bytes > self._untouched.ram_bytes:  # Once it is loaded.
            ram = max(ram, self._before + now.ram_bytes - self._untouched.ram_bytes)
        return _Outcome(
            ram, Forecast(model, self._memory).ram(), now.cost, terms, session, Snapshot(model)
        )

    def _is_short_of_ram(self, outcome: _Outcome) -> bool:
        forgone = sum(outcome.session.pricing.forgone.values())
        return forgone > _WORTH_ANOTHER_RUN * outcome.cost and len(self._model.main) < _MOST_NODES

    def _most_bytes(self) -> float:
        return self._options.max_bytes or math.inf
