"""What a model costs on a target, in total."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from circle_rewrite.analysis.cost import CostModel, running_graphs
from circle_rewrite.analysis.memory.arena import layout
from circle_rewrite.analysis.memory.lifetimes import Timeline
from circle_rewrite.analysis.memory.model import MemoryModel
from circle_rewrite.analysis.memory.placement import NEVER
from circle_rewrite.analysis.memory.ram import persistent_bytes, ram_bytes
from circle_rewrite.analysis.memory.sizes import live_bytes
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Model, Node
from circle_rewrite.ops import mac_count
from circle_rewrite.runtime.vela import ACCELERATOR, compile_with_vela
from circle_rewrite.targets.costs import cost_model
from circle_rewrite.targets.target import Target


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


def arena_map(model: Model, memory: MemoryModel, budget: int | None) -> ArenaMap:
    offsets = layout(model, Timeline(model, memory=memory))
    blocks = [(offset, *block.span) for block, offset in offsets.items() if block.first != NEVER]
    return ArenaMap(persistent_bytes(model, memory), budget or None, blocks)


def cost_for(model: Model, target: Target | None) -> CostModel:
    if target:
        return target.cost
    return cost_model("xnnpack") if model.format == "tflite" else CostModel()


def footprint(model: Model, target: Target | None) -> Footprint:
    cost, graphs = cost_for(model, target), running_graphs(model)
    main, *others = ([round(cost.of(node)) for node in graph] for graph in graphs)
    return Footprint(
        ram_bytes(model, cost.memory) if cost.memory else max(live_bytes(model.main), default=0),
        sum(mac_count(node) for graph in graphs for node in graph),
        sum(chain(main, *others)),
        cost.unit,
        main,
        list(map(weight_bytes, model.main)),
    )


def weight_bytes(node: Node) -> int:
    return sum(buffer.size for buffer in {value.buffer for value in node.operands} if buffer)


def file_bytes(model: Model) -> int:
    return model.source.size if model.source and not model.revision else len(to_bytes(model))


def compare_compiled(before: Path, after: Path, timeout: float) -> Iterator[str]:
    """Vela plans and schedules anew, so only its own figures say what the NPU gained."""
    old, new = (compile_with_vela(path, timeout) for path in (before, after))
    if not (old and new):
        return
    figures = {
        "bytes of SRAM": (old.sram_bytes, new.sram_bytes),
        "NPU cycles": (old.cycles, new.cycles),
        "operators on the CPU": (old.cpu_operators, new.cpu_operators),
    }
    listed = (f"{was:,} -> {now:,} {what}" for what, (was, now) in figures.items())
    yield f"Vela for {ACCELERATOR}: {', '.join(listed)}"
    if risen := [what for what, (was, now) in figures.items() if now > was]:
        cause = ", as the NPU takes over work" * (new.cpu_operators < old.cpu_operators)
        yield f"warning: with Vela, the {' and the '.join(risen)} rise{cause}"
