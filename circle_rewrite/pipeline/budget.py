"""The limits that a result has to meet, all together."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from circle_rewrite.pipeline.candidate import Candidate

LEAST = 0
"""As a limit: as little as can be found, which no result fails."""


class Limit(Enum):
    RAM = "ram"
    FLASH = "flash"
    INSTRUCTIONS = "instructions"
    ARENA = "arena"
    ACCURACY = "accuracy"
    """What the judge of a lossy stage asks: its floor, `min_snr` and `max_accuracy_loss`."""
    GROWTH = "growth"
    """No more RAM than the model came with. It gives way where another limit needs that."""


class Standing(NamedTuple):
    """How a result stands against one limit."""

    name: str
    limit: float | None
    """None for as little as can be found."""
    reached: float
    unit: str
    holds: bool


_MEASURED = {
    Limit.RAM: ("RAM", "bytes"),
    Limit.FLASH: ("flash", "bytes"),
    Limit.INSTRUCTIONS: ("instructions", "instructions"),
    Limit.ARENA: ("tensor arena", "bytes"),
}


@dataclass(frozen=True)
class Budget:
    """Infinity sets no limit."""

    ram: float = math.inf
    flash: float = math.inf
    instructions: float = math.inf
    arena: float = math.inf
    slowdown: float = 0
    """The share of the cost, and of the MACs, that meeting the other limits may add."""

    @property
    def is_open(self) -> bool:
        return self == Budget(slowdown=self.slowdown)

    @property
    def grants_ram(self) -> bool:
        """Whether less flash may take more RAM than the model came with."""
        return LEAST < self.ram < math.inf

    def aims(self) -> Iterator[Budget]:
        """What the stages work towards, in turn, for as long as RAM or flash does not fit.

        The first is the run without a limit on RAM and the last is the run for the least, so a
        limit that either of those would meet is never missed.
        """
        yield replace(self, ram=math.inf, slowdown=0)
        if self.grants_ram or self.flash < math.inf:
            yield self
        yield replace(self, ram=LEAST)

    def excess(self, candidate: Candidate) -> dict[Limit, float]:
        """By how much it misses each limit that it misses. Only what is limited gets measured."""
        found = {Limit.GROWTH: candidate.ram_growth, Limit.ACCURACY: bool(candidate.objections)}
        for limit in _MEASURED:
            if (most := getattr(self, limit.value)) < math.inf:
                found[limit] = (getattr(candidate.metrics, limit.value) - most) / max(most, 1)
        return {limit: amount for limit, amount in found.items() if amount > 0}

    def missed(self, candidate: Candidate) -> list[Limit]:
        """The limits that fail the run."""
        wishes = [Limit.GROWTH, *(each for each in _MEASURED if getattr(self, each.value) == LEAST)]
        return [limit for limit in self.excess(candidate) if limit not in wishes]

    def standings(self, candidate: Candidate) -> Iterator[Standing]:
        missed = self.missed(candidate)
        for limit, (name, unit) in _MEASURED.items():
            if (most := getattr(self, limit.value)) < math.inf:
                reached = getattr(candidate.metrics, limit.value)
                yield Standing(name, most or None, reached, unit, limit not in missed)

    def rank(self, candidate: Candidate) -> tuple[float, ...]:
        """Lower is better. Of those that run, RAM is made as small as the other limits allow, then
        the flash, and then the cost."""
        excess, metrics = self.excess(candidate), candidate.metrics
        ram, growth = excess.pop(Limit.RAM, 0), excess.pop(Limit.GROWTH, 0)
        flash = (
            self._flash_rank(candidate, excess.pop(Limit.FLASH, 0)) if self.flash == LEAST else ()
        )
        return not metrics.runs, sum(excess.values()), ram, *flash, growth, metrics.instructions

    def _flash_rank(self, candidate: Candidate, flash: float) -> tuple[float, ...]:
        """The least flash is only worth the RAM and the time that were granted."""
        base, cost = candidate.baseline, candidate.metrics.instructions
        delay = max(cost - base.cost * (1 + self.slowdown), 0) if base else 0
        return 0 if self.grants_ram else candidate.ram_growth, delay, flash
