"""Whether an edit is worth making: in the target's cost, in flash and in RAM."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from circle_rewrite.analysis.cost import CostModel
from circle_rewrite.analysis.memory.forecast import Forecast
from circle_rewrite.ir import Graph, Model, Node, Value
from circle_rewrite.ops import mac_count
from circle_rewrite.rewrite import safety
from circle_rewrite.rewrite.refusal import require
from circle_rewrite.rewrite.rules import Pass, Phase

_SAVING_PER_FLASH_BYTE = 8
"""What a rewrite for speed has to save in each call, for each byte that it adds to the file."""
_RAM_SAVING_PER_SLOWDOWN = 50
"""A default rewrite may slow the model down by 0.1% for each 5% of the arena that it saves."""
_MOST_NODES_TO_FORECAST = 3000
"""A forecast takes time in proportion to the graph, and no microcontroller holds a larger one."""


class Change(NamedTuple):
    """A staged edit, as far as its price goes."""

    removed: list[Node]
    added: list[Node]
    places: Mapping[Node, Node | None]
    """The node that each added one goes before."""
    replacements: Mapping[Value, Value]

    def added_file_bytes(self) -> int:
        return safety.growth(self.removed, self.added, list(self.replacements.values()))


class TilingLimits(NamedTuple):
    """The RAM to get the whole arena into, and the most that the model may take of the rest."""

    ram: float
    cost: float
    macs: float
    file_bytes: float
    file_bytes_of: Callable[[Model], int]
    """What a model's file will take once the later stages are done."""
    insists: bool = True
    """Whether to go on to ever smaller tilings once the likely ones have failed. That is slow."""


class RunLimits(NamedTuple):
    """What one run of passes may spend."""

    ram: float = 0
    """With a forecast: no edit takes the arena above this, or further above it."""
    file_bytes: float = math.inf
    macs: float = math.inf
    """What tuning may add of these two."""
    tiling: TilingLimits | None = None
    is_frozen: bool = False
    """Whether to refuse all that has a price."""


@dataclass(eq=False, repr=False)
class Pricing:
    """Without arguments, it holds nothing back."""

    cost: CostModel = field(default_factory=CostModel)
    named: Collection[str] = ()
    """Passes that the user asked for, and so accepts the price of."""
    forecast: Forecast | None = None
    limits: RunLimits = field(default_factory=RunLimits)
    """What is left of them."""
    missed_savings: dict[Node, float] = field(default_factory=dict)
    """What tuning would have saved on each node, had there been RAM for it."""
    highest_ram: int = 0
    """The highest forecast of any edit that passed."""

    def saving(self, change: Change) -> float:
        """Less what it costs in flash."""
        saved = self.cost.total(change.removed) - self.cost.total(change.added)
        return saved - _SAVING_PER_FLASH_BYTE * max(change.added_file_bytes(), 0)

    def check(self, owner: Pass, change: Change, graph: Graph) -> None:
        """Raises Refusal. A lowering has to happen, so it has no price."""
        is_tuning, cost = owner.phase is Phase.TUNE, self.cost
        if not (is_tuning or (owner.default and owner.name not in self.named)):
            return
        if any(node.op.is_opaque for node in change.removed):
            return
        if not self.forecast and any(n.kind == "DYNAMIC_UPDATE_SLICE" for n in change.added):
            return  # It replaces copies of a list of unknown length, which are priced as one item.
        require(not self.limits.is_frozen, "the rewritten model needed more RAM or flash")
        before, after = cost.total(change.removed), cost.total(change.added)
        figures = f"{after:,.0f} {cost.unit} against {before:,.0f}"
        if is_tuning:
            require(cost.memory, "it is only exact for a target that runs TFLite Micro")
            require(self.saving(change) > cost.margin * before, f"it is not worth it: {figures}")
            self._spend(change, graph, before - after)
            return
        if after > before and after - before > self._cost_tolerance(change):
            pays = self._pays_in_ram(change, graph, after - before)
            require(pays, f"it would be slower: {figures}")
            return  # The arena shrinks, so it needs no second forecast.
        self._check_ram(change, graph)

    def _cost_tolerance(self, change: Change) -> float:
        """How far an estimate may rise. Unless operators go, rebuilt ones do not widen that."""
        if self.missed_savings:
            return 0  # Once tuning has begun, any slack would let rules undo it for ever.
        costs = Counter(map(self.cost.of, change.removed))
        if len(change.added) >= len(change.removed):
            costs -= Counter(map(self.cost.of, change.added))
        return self.cost.margin * sum(costs.elements()) + self.cost.slack

    def _pays_in_ram(self, change: Change, graph: Graph, slowdown: float) -> bool:
        if self.missed_savings or not self.forecast or not (ram := self._ram_after(change, graph)):
            return False
        saved = 1 - ram / self.forecast.ram()
        return saved * self.cost.total(graph) > _RAM_SAVING_PER_SLOWDOWN * slowdown

    def _spend(self, change: Change, graph: Graph, saved: float) -> None:
        file_bytes, root = change.added_file_bytes(), change.removed[0]
        macs = sum(map(mac_count, change.added)) - sum(map(mac_count, change.removed))
        left = self.limits._replace(
            file_bytes=self.limits.file_bytes - file_bytes, macs=self.limits.macs - macs
        )
        require(left.file_bytes >= 0, "the file would exceed max_flash")
        require(left.macs >= 0, "the MACs would exceed max_slowdown")
        best = self.missed_savings[root] = max(self.missed_savings.get(root, 0), saved)
        self._check_ram(change, graph)
        self.missed_savings[root] = best - saved
        self.limits = left

    def _check_ram(self, change: Change, graph: Graph) -> None:
        if self.forecast and (ram := self._ram_after(change, graph)):
            fits = ram <= self.limits.ram or ram <= self.forecast.ram()
            require(fits, f"the arena would grow to {ram:,} bytes")
            self.highest_ram = max(self.highest_ram, ram)

    def _ram_after(self, change: Change, graph: Graph) -> int | None:
        forecast = self.forecast
        if not forecast or graph is not forecast.graph or len(graph) > _MOST_NODES_TO_FORECAST:
            return None
        before: dict[Node | None, list[Node]] = defaultdict(list)
        for node in change.added:
            before[change.places[node]].append(node)
        removed = set(change.removed)
        order = [n for old in (*graph, None) for n in (*before[old], old) if n and n not in removed]
        tensors = max(forecast.sharing(order, change.replacements).curve(), default=0)
        return tensors + forecast.persistent(change.removed, change.added)
