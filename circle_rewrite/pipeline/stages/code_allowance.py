"""Packs as many filters of generated C as its flash needs, and as time and RAM allow."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.kernels.interface import Core
from circle_rewrite.codegen.kernels.packed import is_packable
from circle_rewrite.codegen.layers import Convolution
from circle_rewrite.codegen.lowering import Network
from circle_rewrite.codegen.packing import Packing, filters_of, packings
from circle_rewrite.codegen.program import Draft, Program
from circle_rewrite.codegen.rows import Layer
from circle_rewrite.compression.narrowing import Width
from circle_rewrite.compression.packing import Filter
from circle_rewrite.compression.widths import Offer, steps_down
from circle_rewrite.ir import Buffer
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.support.sizes import format_size

_WIDTHS = [
    *(Width(bits, has_table=False) for bits in (6, 5, 4, 3, 2)),
    *(Width(bits, has_table=True) for bits in (4, 3, 2)),
]
_MOST_TRIALS = 8
_INSTRUCTIONS_PER_BYTE = 10
"""What a byte is worth, where one of a filter's forms has to stand for them all."""


class Limits(NamedTuple):
    flash: float
    ram: int
    instructions: float


class Fitted(NamedTuple):
    program: Program
    notes: Sequence[str] = ()
    packed: Collection[Buffer] = ()


class CodeAllowance:
    """For one network on one core. It is also the `Storage` for which filters are narrowed."""

    code_bytes = 0
    """The flash of C includes its code."""

    def __init__(self, network: Network, core: Core, limits: Limits, stem: str) -> None:
        self._plain, self._limits, self._stem = Draft(network, core, limits.ram), limits, stem
        self._filters = filters_of(network)
        self._unpacked = self._plain.program(stem)
        self._scheduled = {layer for run in self._plain.schedule.runs for layer in run.layers}
        self.widths = _WIDTHS
        self.needed = self._unpacked.flash - limits.flash
        self.spare = limits.instructions - self._unpacked.instructions

    def offer(self, packed: Filter) -> Offer | None:
        layers = self._filters.get(packed.readers[0].filter.buffer, [])
        numbers = numbers_of(packed.weights)
        twins = {each: _with_weights(each, numbers) for each in layers}
        rooms = {twin: self._rooms[each] for each, twin in twins.items()}
        counted = [twin for each, twin in twins.items() if each in self._scheduled]
        found = (Offer(*each[:2]) for each in packings(rooms, counted, self._plain.core))
        affordable = (each for each in found if each.price <= self.spare)
        return max(
            affordable, key=lambda o: o.saved_bytes * _INSTRUCTIONS_PER_BYTE - o.price, default=None
        )

    @cached_property
    def best(self) -> Fitted | None:
        """The best that keeps to the limits on RAM and instructions.

        The scheduler has the last word on both, so each trial corrects what the next may take.
        """
        limits = self._limits
        filters = [layers for layers in self._filters.values() if is_packable(layers[0])]
        best = Fitted(self._unpacked) if self._holds(self._unpacked) else None
        if self.needed <= 0 or not filters:
            return best
        needed, spare, rooms = self.needed, self.spare, dict(self._rooms)
        offers = [self._packings(layers, rooms) for layers in filters]
        for _ in range(_MOST_TRIALS):
            if not (taken := _best_value(offers, needed, spare)):
                break
            kernels = {layer: kernel for each in taken for layer, kernel in each.kernels.items()}
            core = replace(self._plain.core, chosen=kernels)
            program = (draft := Draft(self._plain.network, core, limits.ram)).program(self._stem)
            saved = sum(each.saved_bytes for each in taken)
            if self._holds(program):
                if not best or program.flash < best.program.flash:
                    packed = [
                        f for f, layers in self._filters.items() if f and layers[0] in kernels
                    ]
                    best = Fitted(program, [_note(taken, saved)], packed)
                if program.flash <= limits.flash or saved < needed:
                    break
                needed = saved + program.flash - limits.flash
            elif program.ram <= limits.ram:
                spare = sum(e.price for e in taken) - (program.instructions - limits.instructions)
            else:
                tight = _with_less_room(draft, limits.ram)
                rooms.update(tight)
                for place, layers in enumerate(filters):
                    if not tight.keys().isdisjoint(layers):
                        offers[place] = self._packings(layers, rooms)
        return best

    def _holds(self, program: Program) -> bool:
        return program.ram <= self._limits.ram and program.instructions <= self._limits.instructions

    def _packings(self, layers: list[Convolution], rooms: Mapping[Layer, int]) -> list[Packing]:
        counted = [each for each in layers if each in self._scheduled]
        return list(packings({each: rooms[each] for each in layers}, counted, self._plain.core))

    @cached_property
    def _rooms(self) -> dict[Layer, int]:
        """The scratch that each layer has room for, as it is scheduled or in the least RAM."""
        found: dict[Layer, int] = {}
        free = self._limits.ram - self._plain.state_bytes
        for schedule in (self._plain.schedule, self._plain.scheduled(0)):
            runs = {layer: run for run in schedule.runs for layer in run.layers}
            for layer in self._plain.network.layers:
                run = next(runs[form] for form in layer.forms if form in runs)
                room = max(free - run.peak + run.scratch, found.get(layer, 0))
                found.update(dict.fromkeys(layer.forms, room))
        return found


def _note(taken: Iterable[Packing], saved: int) -> str:
    counts = sorted(Counter(each.form for each in taken).items())
    forms = ", ".join(f"{count} as {form}" for form, count in counts)
    return f"packed filters save about {format_size(saved)}: {forms}"


def _with_weights(layer: Convolution, numbers: np.ndarray) -> Convolution:
    """Only for its size and cost, which do not depend on the order of a channel's weights."""
    rows = np.resize(numbers.reshape(len(numbers), -1).T, layer.weights.T.shape).T
    return replace(layer, weights=np.ascontiguousarray(rows))


def _with_less_room(draft: Draft, ram: int) -> dict[Layer, int]:
    """For the packed layers of runs that are too large, or else of the largest run that has one."""
    core, found = draft.core, dict[Layer, int]()
    for run in sorted(draft.schedule.runs, key=lambda run: -run.peak):
        if found and run.peak + draft.state_bytes <= ram:
            break
        for layer in (each for each in run.layers if each in core.chosen):
            if scratch := core.cost(layer).scratch:
                found[layer] = scratch * 3 // 4
    return found


def _best_value(offers: list[list[Packing]], needed: float, spare: float) -> list[Packing]:
    """The fewest instructions for a byte come first, until enough is saved."""
    priced = {
        (place, form): Offer(*each[:2])
        for place, forms in enumerate(offers)
        for form, each in enumerate(forms)
    }
    steps = steps_down(priced, {}, lambda *key: priced[key].price, spare)
    chosen = next((step for step in steps if step[1] >= needed), steps[-1] if steps else ((), 0))
    taken, excess = [offers[place][form] for place, form in chosen[0]], chosen[1] - needed
    for each in sorted(taken, key=lambda each: -each.price):
        if each.price > 0 and each.saved_bytes <= excess:  # A later, larger one made it needless.
            taken.remove(each)
            excess -= each.saved_bytes
    alone = [e for forms in offers for e in forms if e.saved_bytes >= needed and e.price <= spare]
    return min([taken, *([each] for each in alone)], key=lambda all_: sum(e.price for e in all_))
