"""TFLite Micro's arena: its size, and the plan that a file can carry for it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Graph, Model, Value
from circle_rewrite.memory.kernels import overwritable_operands, view_sources
from circle_rewrite.memory.lifetimes import NEVER, Block, Orders, Timeline
from circle_rewrite.memory.placement import Placer, TooWide, extent, peak
from circle_rewrite.memory.sizes import has_certain_size

PLAN_METADATA = "OfflineMemoryAllocation"
_AT_RUN_TIME = -1
_HEADER_WORDS = 3  # The version of the format, a subgraph that nothing reads, and the tensor count.


class Plan(NamedTuple):
    arena_bytes: int
    metadata: bytes | None
    """None if the runtime's own planner does as well."""


def arena_bytes(model: Model) -> int:
    """The part of the arena that holds tensors and the reference kernels' scratch buffers.

    It follows the model's plan if there is one, and the runtime's own planner otherwise. Where
    thousands of tensors live at once, it is the peak of live bytes, which is a lower bound.
    """
    timeline = Timeline(model)
    offsets = _planned_offsets(model, len(timeline.tensors))
    pairs = zip(timeline.tensors.values(), offsets, strict=False)
    fixed = {block: offset for block, offset in pairs if block.size and offset >= 0}
    try:
        return extent(Placer(timeline.blocks).greedy(fixed))
    except TooWide:
        return extent(fixed) or peak(timeline.blocks)


def current_plan(model: Model) -> bytes | None:
    """The model's plan, unless the model was edited since."""
    entry = model.find_metadata(PLAN_METADATA)
    return bytes(entry.data) if entry and entry.revision == model.revision else None


def _planned_offsets(model: Model, tensor_count: int) -> list[int]:
    """Empty without a plan for that many tensors."""
    plan = current_plan(model) or b""
    words: list[int] = np.frombuffer(plan, "<i4", len(plan) // 4).tolist()
    header, offsets = words[:_HEADER_WORDS], words[_HEADER_WORDS:]
    return offsets if header[-1:] == [tensor_count] else []


def best_plan(model: Model, orders: Orders | None = None) -> Plan:
    """The smallest arena that was found. Only the main graph's tensors get fixed offsets."""
    timeline = Timeline(model, orders)
    try:
        runtime = Placer(timeline.blocks)
    except TooWide:
        return Plan(peak(timeline.blocks), None)
    best = Plan(extent(runtime.greedy({})), None)
    main = model.main
    tensors = {
        value: block
        for value in main.values()
        if (block := timeline.tensors[value]).size
        and block.first != NEVER
        and has_certain_size(value, main)
    }
    # Scratch buffers and the rest are placed too, so that the runtime finds gaps for them.
    planned = set(tensors.values())
    others = [block for block in timeline.blocks if block not in planned]
    # Sharing lowers the peak, but longer lifetimes can be harder to pack.
    for homes in (_shared(main, timeline, tensors), tensors):
        blocks = [*dict.fromkeys(homes.values()), *others]
        if peak(blocks) >= best.arena_bytes:
            continue
        offsets = Placer(blocks).search()
        fixed = {tensors[value]: offsets[home] for value, home in homes.items()}
        if (size := extent(runtime.greedy(fixed))) < min(best.arena_bytes, 2**31):
            entries = [fixed.get(block, _AT_RUN_TIME) for block in timeline.tensors.values()]
            best = Plan(size, np.array([0, 0, len(entries), *entries], "<i4").tobytes())
    return best


def _shared(graph: Graph, timeline: Timeline, tensors: dict[Value, Block]) -> dict[Value, Block]:
    """The block of each tensor, when results take their operand's bytes wherever they can."""
    order = timeline.orders[graph]
    sources = view_sources(graph, order)
    homes = {value: replace(block) for value, block in tensors.items() if value not in sources}
    for view, source in sources.items():
        homes[source].last = max(homes[source].last, tensors[view].last)
    # The application reads the outputs after the last step.
    kept = {sources.get(value, value) for value in graph.outputs}
    for node in order:
        for operand in overwritable_operands(node, graph):
            source, result = sources.get(operand, operand), homes[node.output]
            if source not in kept and homes[source].last == result.first:
                homes[source].last = result.last
                homes[node.output] = homes[source]
                break
    return {value: homes[sources.get(value, value)] for value in tensors}
