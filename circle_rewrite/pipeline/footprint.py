"""What a model costs on a target, in total."""

import math
from typing import NamedTuple

from circle_rewrite.analysis.cost import INSTRUCTIONS, CostModel
from circle_rewrite.analysis.loops import MOST_ROUNDS, trip_count
from circle_rewrite.analysis.memory.arena import layout
from circle_rewrite.analysis.memory.lifetimes import Timeline
from circle_rewrite.analysis.memory.model import MemoryModel
from circle_rewrite.analysis.memory.placement import NEVER
from circle_rewrite.analysis.memory.ram import persistent_bytes, ram_bytes
from circle_rewrite.analysis.memory.sizes import live_bytes
from circle_rewrite.errors import UsageError
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Model, Node
from circle_rewrite.ops import mac_count
from circle_rewrite.support.sizes import parse_frequency
from circle_rewrite.targets.costs import cost_model
from circle_rewrite.targets.target import Target

_CYCLES_PER_INSTRUCTION = (1.5, 1.8)
"""MLPerf Tiny's published cycles for four models, over their instructions on a simulator."""


class Footprint(NamedTuple):
    ram_bytes: int
    """On TFLite Micro the whole arena. Elsewhere the most tensor bytes that live at once."""
    macs: int
    cost: int
    unit: str
    costs: list[int]
    """Of each operator of the main graph, as is the next."""
    weight_bytes: list[int]


class ArenaMap(NamedTuple):
    state_bytes: int
    budget_bytes: int | None
    blocks: list[tuple[int, int, int, int]]
    """The offset, the size, and the first and last step of each tensor and scratch buffer."""


def arena_map(model: Model, memory: MemoryModel, budget: float) -> ArenaMap:
    offsets = layout(model, Timeline(model, memory=memory))
    blocks = [(offset, *block.span) for block, offset in offsets.items() if block.first != NEVER]
    return ArenaMap(
        persistent_bytes(model, memory), int(budget) if 0 < budget < math.inf else None, blocks
    )


def cost_for(model: Model, target: Target | None) -> CostModel:
    if target:
        return target.cost
    return cost_model("xnnpack") if model.format == "tflite" else CostModel()


def footprint(model: Model, target: Target | None) -> Footprint:
    cost = cost_for(model, target)
    rounds = cost.rounds(model)
    costs = {graph: [round(cost.of(node)) for node in graph] for graph in rounds}
    return Footprint(
        ram_bytes(model, cost.memory) if cost.memory else max(live_bytes(model.main), default=0),
        sum(times * sum(map(mac_count, graph)) for graph, times in rounds.items()),
        sum(times * sum(costs[graph]) for graph, times in rounds.items()),
        cost.unit,
        costs[model.main],
        list(map(weight_bytes, model.main)),
    )


def weight_bytes(node: Node) -> int:
    return sum(buffer.size for buffer in {value.buffer for value in node.operands} if buffer)


def file_bytes(model: Model) -> int:
    return model.source.size if model.source and not model.revision else len(to_bytes(model))


def uncounted_loop(model: Model, cost: CostModel) -> str | None:
    """Why the cost of a call may be any higher than its estimate, if it may."""
    for node in (node for graph in cost.rounds(model) for node in graph if node.kind == "WHILE"):
        if (count := trip_count(node)) is None or count > MOST_ROUNDS:
            return f"the estimate does not count all rounds of {node}, which are many or vary"
    return None


def require_instructions(target: Target | None) -> None:
    if not (target and target.cost.unit.endswith(INSTRUCTIONS)):
        raise UsageError("instructions are only counted for a target that runs TFLite Micro")


def duration(instructions: int, clock: str | float) -> str:
    """What a call takes at this clock, in words."""
    hertz = parse_frequency(clock)
    fast, slow = (1000 * instructions * cycles / hertz for cycles in _CYCLES_PER_INSTRUCTION)
    digits = 0 if fast >= 10 else 1 if fast >= 1 else 3
    return (
        f"at {hertz / 1e6:g} MHz a call takes about {fast:,.{digits}f} to {slow:,.{digits}f} ms: "
        f"an estimate, from the {' to '.join(map(str, _CYCLES_PER_INSTRUCTION))} cycles that an "
        "instruction takes on a Cortex-M4 board"
    )
