"""The rows that a hop computes, and those that it takes from state. No node is made yet."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from circle_rewrite.ir import Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.passes.tiling.stencils import overlap
from circle_rewrite.streaming.flow import Flow, Motion

_KEPT_TYPES = builtin_op("CONCATENATION").types or frozenset()


class Keep(IntEnum):
    """Which of the steady rows that a hop needs of a tensor come from state."""

    NONE = 0
    RECENT = 1
    """Those next to the newest. What the old edge of the window needs is computed again."""
    ALL = 2


class History(NamedTuple):
    """A tensor's state: each hop appends the rows `fresh`, and drops as many of the oldest."""

    fresh: range
    held: range
    """The rows before those that it supplies. They were appended every `period` hops."""
    period: int

    @property
    def length(self) -> int:
        """In rows. Where those of other hops lie between, it holds whole appends."""
        shift = len(self.fresh)
        if self.period == 1:
            return len(self.held)
        return -(-len(self.held) // shift) * shift * self.period


class Schedule:
    """Goes backwards from the outputs. Each tensor computes what its readers need and it lacks."""

    def __init__(
        self, flow: Flow, motions: Mapping[Value, Motion], keeps: Mapping[Value, Keep]
    ) -> None:
        """A tensor that `keeps` leaves out keeps all. Its operands then need no older rows."""
        self.flow, self.motions, self.keeps = flow, motions, keeps
        self.histories: dict[Value, History] = {}
        self.computed: dict[Value, list[range]] = {}
        self.macs: float = flow.other_macs
        self.work: float = self.macs
        """MACs, and one for each element that a step writes."""
        needed: dict[Value, list[range]] = defaultdict(list)
        for value in flow.needed_whole:
            needed[value].append(flow.rows(value))
        for value, step in reversed(flow.steps.items()):
            runs = _merged(needed[value])
            if value in motions and value.dtype in _KEPT_TYPES and not step.flattens:
                runs = self._after_history(value, runs, keeps.get(value, Keep.ALL))
            self.computed[value] = runs
            for part in map(step.part, runs):
                self.macs += len(part.rows) * step.row_macs
                self.work += len(part.rows) * (step.row_macs + step.row_size)
                for operand, rows in part.operands:
                    needed[operand].append(rows)
        for value in flow.inputs:
            newest = flow.rows(value)[-1:]
            self._after_history(value, _merged([*needed[value], newest]), Keep.ALL)
        self.state_bytes = sum(h.length * flow.row_bytes(v) for v, h in self.histories.items())

    def _after_history(self, value: Value, runs: list[range], keep: Keep) -> list[range]:
        """Gives the tensor a history if that saves rows. Returns those left to compute."""
        shift, period, steady = self.motions[value]
        reusable = [rows for run in runs if (rows := overlap(run, steady))]
        if keep is Keep.NONE or not reusable:
            return runs
        fresh = range(reusable[-1].stop - shift, reusable[-1].stop)
        count = fresh.start - reusable[0 if keep is Keep.ALL else -1].start
        if count <= 0:
            return runs
        held = range(fresh.start - count, fresh.start)
        before, after = range(held.start), range(fresh.start, len(self.flow.rows(value)))
        self.histories[value] = History(fresh, held, period)
        return _merged([fresh, *(overlap(run, side) for run in runs for side in (before, after))])


def _merged(runs: Iterable[range]) -> list[range]:
    """The same rows in order, in as few runs as they make."""
    merged: list[range] = []
    for run in sorted(filter(None, runs), key=lambda run: run.start):
        if merged and run.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, run.stop))
        else:
            merged.append(run)
    return merged
