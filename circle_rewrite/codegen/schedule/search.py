"""Cuts the layers into runs: the fastest cut within a limit on RAM, or the smallest."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.rows import Layer, Tensor
from circle_rewrite.codegen.schedule.placement import Buffer, place
from circle_rewrite.codegen.schedule.runs import NEVER, Lifetimes, Price, Run, Slots, fuse

_DEFAULT_SLOWDOWN = 0.03
ALIGNMENT = 16
_WORD = 4
_MOST_FUSED = 128
_ALWAYS_TRIED = 4
_EFFORT = 80_000
"""How many layers, over all the runs that it tries, the search may interleave."""
_FUSED_STEP = 22
"""Instructions that choosing the layer and wrapping around its rings add to a step."""
_LOOSER = (1, 1.02, 1.05, 1.1, 1.2, 1.4)
"""A cut's peak is only a floor for its arena, so cuts for somewhat higher peaks are placed too."""


@dataclass(eq=False, repr=False)
class Schedule:
    runs: list[Run]
    offsets: dict[Tensor, int]
    slots: dict[Tensor, int]
    """How many of its rows each tensor has room for. Fewer than all make a ring."""
    scratch: dict[Run, int]
    """The offset of what the kernels of a run share for their scratch."""
    arena: int
    instructions: float


class _Cut(NamedTuple):
    instructions: float
    runs: tuple[Run, ...]


def find_schedule(
    layers: Sequence[Layer],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    prices: Mapping[Layer, Price],
    max_arena: int | None = None,
    slowdown: float | None = None,
) -> Schedule:
    """The fastest schedule within `max_arena`. Without one that fits, the smallest.

    None takes more than 1 + `slowdown` times the instructions of the fastest. That is 3% by
    default, and unlimited with a `max_arena`.
    """
    search = _Search(layers, inputs, outputs, prices)
    fastest = search.cut(math.inf)
    assert fastest
    if slowdown is None:
        slowdown = _DEFAULT_SLOWDOWN if max_arena is None else math.inf
    allowed = (fastest.instructions + 1) * (1 + slowdown)
    low = max(search.lifetimes.crossing[0], search.lifetimes.crossing[-2]) - 1
    high = highest = max((run.peak for run in fastest.runs), default=0)
    smallest = fastest
    while high - low > max(1, high // 200):
        middle = (low + high) // 2
        if (cut := search.cut(middle)) and cut.instructions <= allowed:
            high, smallest = max(run.peak for run in cut.runs), cut
        else:
            low = middle
    limit = max_arena or 0
    caps = [high * factor for factor in _LOOSER]
    caps += [min(limit, highest) / factor for factor in _LOOSER if limit / factor > high]
    cuts = {cut for cap in caps for cut in search.cuts(cap) if cut.instructions <= allowed}
    best: Schedule | None = None
    for cut in sorted(
        {*cuts, smallest}, key=lambda cut: (cut.instructions, [run.peak for run in cut.runs])
    ):
        if best and max(run.peak for run in cut.runs) > best.arena - ALIGNMENT:
            continue
        schedule = search.placed(cut)
        if schedule.arena <= limit:
            return schedule
        if not best or schedule.arena < best.arena:
            best = schedule
    assert best
    return best


class _Search:
    def __init__(
        self,
        layers: Sequence[Layer],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        prices: Mapping[Layer, Price],
    ) -> None:
        self.lifetimes = Lifetimes(layers, inputs, outputs)
        self._layers, self._prices = layers, prices
        self._inputs, self._interface = inputs, {*inputs, *outputs}
        self._runs: dict[tuple[int, Layer], Run] = {}
        self._effort = _EFFORT

    def cuts(self, cap: float) -> Iterator[_Cut]:
        """The fastest cut, and one that leaves the placement more room."""
        for crowding in (0, 1):
            if cut := self.cut(cap, crowding):
                yield cut

    def cut(self, cap: float, crowding: float = 0) -> _Cut | None:
        """The cheapest cut whose runs all stay within `cap`, by dynamic programming.

        With `crowding`, a run that comes near the cap counts as slower. Many such runs in a row
        each overwrite their operand from a little below it, and those distances add up.
        """
        penalty = crowding * _FUSED_STEP * sum(layer.steps for layer in self._layers)
        crossing = self.lifetimes.crossing
        best: dict[int, tuple[float, _Cut]] = {0: (0, _Cut(0, ()))}
        for stop in range(1, len(self._layers) + 1):
            if crossing[stop] > cap:
                continue
            narrowest = math.inf
            for start, instructions, alone in self._runs_up_to(stop):
                if start not in best:
                    continue
                if start < stop - _ALWAYS_TRIED and crossing[start] >= narrowest:
                    continue  # More rings, for no smaller an operand.
                narrowest = min(narrowest, crossing[start])
                before, cut = best[start]
                if stop in best and before + instructions >= best[stop][0]:
                    continue
                if not (run := self._run(start, [alone] if alone else self._layers[start:stop])):
                    continue
                if run.inner_bytes > 2 * cap:
                    break
                cost = before + instructions + penalty * (run.peak / max(cap, 1)) ** 8
                if run.peak <= cap and (stop not in best or cost < best[stop][0]):
                    best[stop] = cost, _Cut(cut.instructions + instructions, (*cut.runs, run))
        return best[len(self._layers)][1] if len(self._layers) in best else None

    def _runs_up_to(self, stop: int) -> Iterator[tuple[int, float, Layer | None]]:
        """Shortest first, each with its start, its instructions, and its layer if that is alone."""
        last = self._layers[stop - 1]
        for alone in last.forms:
            yield stop - 1, self._prices[alone].instructions, alone
        instructions = 0.0
        for start in reversed(range(max(stop - _MOST_FUSED, 0), stop)):
            if (layer := self._layers[start]).has_effects or last.steps == 1:
                return
            instructions += self._prices[layer].instructions + _FUSED_STEP * layer.steps
            if start < stop - 1 and layer.steps > 1:
                yield start, instructions, None

    def _run(self, start: int, layers: Sequence[Layer]) -> Run | None:
        """Once the effort is spent, only short runs and those that are known."""
        if (key := (start, layers[-1])) not in self._runs:
            if self._effort < 0 and len(layers) > _ALWAYS_TRIED:
                return None
            self._effort -= len(layers)
            self._runs[key] = fuse(layers, start, self.lifetimes, self._prices)
        return self._runs[key]

    def placed(self, cut: _Cut) -> Schedule:
        clock = np.cumsum([0, *(len(run.order) + 1 for run in cut.runs)]).tolist()
        ends = [end - 1 for run, end in zip(cut.runs, clock[1:], strict=True) for _ in run.layers]
        times = {t: Slots(np.full(t.rows, -1), np.full(t.rows, -1)) for t in self._inputs}
        for run, now in zip(cut.runs, clock, strict=False):
            for tensor, (born, dies) in run.slots.items():
                times[tensor] = Slots(
                    times[tensor].born if tensor in times else born + now, dies + now
                )
        buffers = []
        for tensor, (born, dies) in times.items():
            # What outlasts its last reader is an output, or waits for the end of a loop.
            last = self.lifetimes.last[tensor]
            if last == len(ends):
                dies = np.full_like(dies, clock[-1])
            elif dies.max() >= NEVER:
                dies = np.full_like(dies, ends[last])
            alignment = ALIGNMENT if tensor in self._interface else max(_WORD, tensor.item_bytes)
            buffers.append(Buffer(tensor.pitch, alignment, born, dies))
        users = [(run, now) for run, now in zip(cut.runs, clock, strict=False) if run.scratch]
        for run, now in users:
            span = np.array([now]), np.array([now + len(run.order) - 1])
            buffers.append(Buffer(run.scratch, 2 * _WORD, *span))
        offsets, extent = place(buffers, max((run.peak for run in cut.runs), default=0))
        return Schedule(
            runs=list(cut.runs),
            offsets=dict(zip(times, offsets, strict=False)),
            slots={tensor: len(slots.born) for tensor, slots in times.items()},
            scratch=dict(zip((run for run, _ in users), offsets[len(times) :], strict=True)),
            arena=-(-extent // ALIGNMENT) * ALIGNMENT,
            instructions=cut.instructions,
        )
