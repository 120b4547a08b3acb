"""What a layout costs: the target's price of moving data, and the count of operators."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from circle_rewrite.analysis.cost import CostModel
from circle_rewrite.ir import DType, Node, Value
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.index_map import IndexMap
from circle_rewrite.passes.layout.moves import moved
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.refusal import REFUSALS
from circle_rewrite.targets.costs import cost_model


def prices_for(session: Session) -> CostModel:
    """A target that only counts operators cannot tell layouts apart, so XNNPACK stands in."""
    cost = session.pricing.cost
    return cost if len(cost.prices) > 1 else cost_model("xnnpack")


def leeway(session: Session) -> float:
    """The time that fewer operators may cost: any, where the prices only stand in."""
    return 0 if prices_for(session) is session.pricing.cost else float("inf")


def is_priced(node: Node) -> bool:
    """A slice or a pad is not, since it may yet fold into the layer beside it."""
    return node.op.moves_data and node.op.positions.keys().isdisjoint(("begin", "paddings"))


class Cost(NamedTuple):
    time: int = 0
    operators: int = 0

    @staticmethod
    def of(prices: CostModel, nodes: Iterable[Node]) -> Cost:
        times = [round(prices.of(node)) if is_priced(node) else 0 for node in nodes]
        return Cost(sum(times), len(times))

    def by_time(self) -> int:
        return (self.time << 32) + self.operators

    def by_operators(self) -> int:
        return (self.operators << 64) + self.time

    def improves_on(self, other: Cost, tolerance: float = 0) -> bool:
        """Fewer operators may take longer, by as much as the estimates can be off."""
        return self.by_operators() < other.by_operators() and self.time <= other.time + tolerance


@lru_cache(maxsize=4096)
def map_cost(prices: CostModel, mapping: IndexMap | None, dtype: DType) -> tuple[Cost, int] | None:
    """Of the operators for a map, with the time of its transpose. None if none can express it."""
    b = Emitter()
    try:
        moved(b, Value("", dtype, mapping.source if mapping else ()), mapping)
    except REFUSALS:
        return None
    transposes = (node for node in b.nodes if node.kind == "TRANSPOSE")
    return Cost.of(prices, b.nodes), Cost.of(prices, transposes).time
