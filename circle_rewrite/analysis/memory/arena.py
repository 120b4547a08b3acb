"""TFLite Micro's arena: its size, and the plan that a file can carry for it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from circle_rewrite.analysis.memory.lifetimes import Timeline
from circle_rewrite.analysis.memory.model import REFERENCE, MemoryModel
from circle_rewrite.analysis.memory.placement import (
    NEVER,
    Block,
    Offsets,
    Placer,
    TooWide,
    extent,
    peak,
)
from circle_rewrite.analysis.memory.sharing import Clusters, Sharing
from circle_rewrite.analysis.memory.sizes import has_certain_size, tensor_bytes
from circle_rewrite.ir import Graph, Model, Value
from circle_rewrite.ops import RESHAPES

PLAN_METADATA = "OfflineMemoryAllocation"
_AT_RUN_TIME = -1
_HEADER_WORDS = 3  # The version of the format, a subgraph that nothing reads, and the tensor count.


class Plan(NamedTuple):
    arena_bytes: int
    metadata: bytes | None
    """None if the runtime's own planner does as well."""


def arena_bytes(model: Model, memory: MemoryModel = REFERENCE) -> int:
    """The part of the arena that holds tensors and the kernels' scratch buffers.

    It follows the model's plan if there is one, and the runtime's own planner otherwise. Where
    thousands of tensors live at once, it is the peak of live bytes, which is a lower bound.
    """
    timeline = Timeline(model, memory=memory)
    return extent(layout(model, timeline)) or peak(timeline.blocks)


def layout(model: Model, timeline: Timeline) -> Offsets:
    """Where the runtime puts each block. Only the planned ones, if there are too many to place."""
    offsets = _offsets_in(current_plan(model) or b"", len(timeline.tensors))
    pairs = zip(timeline.tensors.values(), offsets, strict=False)
    fixed = {block: offset for block, offset in pairs if block.size and offset >= 0}
    try:
        return Placer(timeline.blocks).greedy(fixed)
    except TooWide:
        return fixed


def current_plan(model: Model) -> bytes | None:
    """The model's plan, unless the model was edited since."""
    entry = model.find_metadata(PLAN_METADATA)
    return bytes(entry.data) if entry and entry.revision == model.revision else None


def _offsets_in(plan: bytes, tensor_count: int | None = None) -> list[int]:
    """Empty if it is for another number of tensors."""
    words: list[int] = np.frombuffer(plan, "<i4", len(plan) // 4).tolist()
    header, offsets = words[:_HEADER_WORDS], words[_HEADER_WORDS:]
    return offsets if tensor_count in (None, *header[-1:]) else []


def best_plan(model: Model, memory: MemoryModel = REFERENCE) -> Plan:
    """The smallest arena that was found. Only the main graph's tensors get fixed offsets."""
    timeline = Timeline(model, memory)
    try:
        runtime = Placer(timeline.blocks)
    except TooWide:
        return Plan(peak(timeline.blocks), None)
    best = Plan(extent(runtime.greedy({})), None)
    main, reused = model.main, _positions_in_subgraphs(model)
    tensors = {
        value: block
        for position, value in enumerate(main.values())
        if (block := timeline.tensors[value]).size
        and block.first != NEVER
        and has_certain_size(value, main)
        and position not in reused
    }
    # Scratch buffers and the rest are placed too, so that the runtime finds gaps for them.
    planned = set(tensors.values())
    others = [(block,) for block in timeline.blocks if block not in planned]
    apart: Clusters = {(block,): {value: 0} for value, block in tensors.items()}
    # A plan that an edit has outdated may still be a good start.
    entry = model.find_metadata(PLAN_METADATA)
    stored = dict(enumerate(_offsets_in(bytes(entry.data) if entry else b"")))
    earlier = {block: stored[v.position] for v, block in tensors.items() if v.position in stored}
    # Sharing lowers the peak, but longer lifetimes can be harder to pack.
    for homes in (*_shared(main, timeline, tensors, memory), apart):
        clusters = [*homes, *others]
        blocks = [block for cluster in clusters for block in cluster]
        if peak(blocks) >= best.arena_bytes:
            continue
        with suppress(TooWide):
            offsets = Placer(blocks).search(clusters, earlier if homes is apart else {})
            fixed = {
                tensors[value]: offsets[cluster[0]] + inset
                for cluster, insets in homes.items()
                for value, inset in insets.items()
            }
            if (size := extent(runtime.greedy(fixed))) < min(best.arena_bytes, 2**31):
                entries = [fixed.get(block, _AT_RUN_TIME) for block in timeline.tensors.values()]
                best = Plan(size, np.array([0, 0, len(entries), *entries], "<i4").tobytes())
    return best


def _positions_in_subgraphs(model: Model) -> set[int]:
    """Releases before April 2023 give a subgraph's tensor the offset of the main graph's tensor
    at the same position. So at these positions, both are left to the runtime."""
    return {
        position
        for graph in model.graphs[1:]
        for position, value in enumerate(graph.values())
        if value.is_variable or tensor_bytes(value, graph)
    }


def _shared(
    graph: Graph, timeline: Timeline, tensors: dict[Value, Block], memory: MemoryModel
) -> Iterator[Clusters]:
    """In the runtime's count of steps, which runs through subgraphs too."""
    order = list(graph)
    sizes = {value: block.size for value, block in tensors.items()}
    steps = [memory.step(node, graph) for node in order]
    spans = [(0, 0), *map(timeline.steps.__getitem__, order)]
    # A view that outlives its source is stuck amid free bytes, and so is a part of a
    # concatenation or the operand of a CAST. A copy can go anywhere.
    read = {key for step in steps if not step.views for key in step.reads}
    copying = [
        step._replace(views=())
        if step.views and node.kind not in RESHAPES and step.reads[0] in read
        else step
        for node, step in zip(order, steps, strict=True)
    ]
    unnested = [step._replace(parts=(), tail=0) for step in steps]
    for each in [steps, *(other for other in (copying, unnested) if other != steps)]:
        found = Sharing(each, sizes, graph.outputs).clusters()
        for block in chain.from_iterable(found):
            block.first, block.last = spans[block.first][0], spans[min(block.last, len(order))][1]
        yield found
