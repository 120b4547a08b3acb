"""What a node costs on a target: the steps that its kernel takes, times the price of each step."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from circle_rewrite.analysis.loops import trip_count
from circle_rewrite.analysis.memory.model import MemoryModel
from circle_rewrite.ir import Graph, Model, Node
from circle_rewrite.ops import mac_count, stored_constant

Steps = dict[str, float]
"""By name, such as "macs" or "outputs": how often a kernel takes a step, or the step's price."""

ANY_KERNEL = "other"
INSTRUCTIONS = "instructions"


class Work(NamedTuple):
    """Which kernel runs a node, and what it has to do."""

    kernel: str
    """Words from the general to the specific, such as "ADD broadcast int8"."""
    steps: Steps
    slow_path: str | None = None
    """Why the node does not get the runtime's fast kernel, if it does not."""


class Estimate(NamedTuple):
    cost: float
    kernel: str
    slow_path: str | None
    of_call: float = 0
    """The part of the cost that does not grow with the tensors."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CostModel:
    """Without arguments, it counts operators."""

    name: str = "operators"
    unit: str = "operators"
    work: Callable[[Node], Work] = lambda node: Work(node.kind, {})
    prices: Mapping[str, Steps] = field(default_factory=lambda: {ANY_KERNEL: {"call": 1}})
    """By kernel. One that is not listed goes by fewer of its words, and at last by "other"."""
    margin: float = 0
    """The share by which two estimates have to differ before one counts as dearer."""
    slack: float = math.inf
    """A rewrite that saves operators may cost this much more. By default, any amount."""
    memory: MemoryModel | None = None
    """None unless the runtime is TFLite Micro."""
    unpacks_once: bool = False
    """Whether the runtime decodes compressed weights when it loads them."""

    def estimate(self, node: Node) -> Estimate:
        """Dynamic sizes count as the file stores them. A call does not include its subgraphs."""
        kernel, steps, slow_path = self.work(node)
        if self.unpacks_once and node.outputs and stored_constant(node.output):
            return Estimate(0, kernel, None)
        listed = kernel
        while listed not in self.prices:
            listed = listed.rpartition(" ")[0] or ANY_KERNEL
        prices = self.prices[listed]
        cost = sum(prices.get(step, 0) * count for step, count in steps.items())
        return Estimate(cost + prices.get("call", 0), kernel, slow_path, prices.get("call", 0))

    def of(self, node: Node) -> float:
        return self.estimate(node).cost

    def total(self, nodes: Iterable[Node]) -> float:
        return sum(map(self.of, nodes))

    def of_model(self, model: Model) -> float:
        return sum(times * self.total(graph) for graph, times in self.rounds(model).items())

    def macs_of(self, model: Model) -> int:
        rounds = self.rounds(model).items()
        return sum(times * sum(map(mac_count, graph)) for graph, times in rounds)

    def rounds(self, model: Model) -> dict[Graph, int]:
        """How often each graph counts in a call of the main one. Both sides of a branch do.

        A loop's rounds take time to find, so they only count where a budget may limit the cost.
        """

        @cache
        def calls(graph: Graph) -> Counter[Graph]:
            found = Counter([graph])
            for node in (node for node in graph if node.subgraphs and node.kind != "CALL_ONCE"):
                count = trip_count(node) if self.memory and node.kind == "WHILE" else None
                for inner in node.subgraphs:
                    found.update({each: n * (count or 1) for each, n in calls(inner).items()})
            return found

        found = calls(model.main)
        return {
            graph: found[graph] if self.memory else 1 for graph in model.graphs if graph in found
        }
