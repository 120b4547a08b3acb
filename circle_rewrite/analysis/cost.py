"""What a node costs on a target: the steps that its kernel takes, times the price of each step."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from circle_rewrite.analysis.memory.model import MemoryModel
from circle_rewrite.ir import Graph, Model, Node
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops import stored_constant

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
        return self.total(node for graph in running_graphs(model) for node in graph)


def running_graphs(model: Model) -> list[Graph]:
    """What a call of the main graph runs. Each loop body and branch counts once."""
    found = reachable([model.main], follows=lambda node: node.kind != "CALL_ONCE")
    return [graph for graph in model.graphs if graph in found]
