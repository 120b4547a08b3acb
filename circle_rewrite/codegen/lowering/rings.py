"""A variable that drops its oldest rows for new ones is a ring, so only the new are copied."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from circle_rewrite.codegen.layers import Turn
from circle_rewrite.codegen.lowering import moves
from circle_rewrite.codegen.lowering.context import Deferred, Lowering
from circle_rewrite.codegen.rows import Access, Layer, Place, Tensor, Turning
from circle_rewrite.ir import Array, DType, Node

_SHORTEST_ROW = 16
"""Bytes. Shorter rows are faster copied together than found one by one."""


def turn_ring(lowering: Lowering, node: Node, state: Tensor) -> bool:
    """Does the ASSIGN_VARIABLE if its value is such a shift of the state, and says if it is."""
    if not (value := lowering.deferred.get(node.value)):
        return False
    sources = [state]
    positions = moves.renumbered(value, sources).ravel()
    shift, shape = int(positions[0]), value.positions.shape
    kept = state.size - shift
    if not 0 < shift < state.size or (positions[:kept] != np.arange(shift, state.size)).any():
        return False
    tails = (math.prod(shape[axis:]) for axis in range(len(shape) + 1))
    row = next(size for size in tails if shift % size == 0)
    if row * state.item_bytes < _SHORTEST_ROW or positions[kept:].min() < state.size:
        return False

    readers = {v: each for v, each in moves.awaited(lowering).items() if state in each.sources}
    wanted = {v: moves.renumbered(each, sources) for v, each in readers.items()}
    if any(each.min() < shift for each in wanted.values()):  # The dropped rows are read once more.
        positions = np.concatenate([np.arange(shift), positions])
    fresh = Deferred(tuple(sources[1:]), positions[-shift:].reshape(-1, row) - state.size)
    log = _turn(lowering, node, state, fresh, len(positions) // row)
    in_log = np.arange(sum(source.size for source in sources)) + log.size - state.size
    in_log[positions] = np.arange(log.size)
    for reader, own in wanted.items():
        lowering.deferred[reader] = Deferred((log, *sources[1:]), in_log[own])
    return True


def _turn(lowering: Lowering, node: Node, state: Tensor, fresh: Deferred, rows: int) -> Tensor:
    """Makes the state the newest of `rows` slots. Gives all of them, as they are after the turn."""
    count, row = fresh.positions.shape
    source = moves.materialize(lowering, fresh, node.kind, state.name)
    assert state.data is not None
    first: Array = np.resize(state.data[::-1], rows * row)[::-1]
    slots = replace(state, size=rows * row, rows=rows, data=first)
    start = np.zeros(1, np.int32)
    head = Tensor(f"head of {state.name}", DType.INT32, 1, place=Place.STATE, data=start)
    log = replace(slots, turning=Turning(slots, head, 0))
    state.rows = state.size // row
    state.turning = Turning(slots, head, rows - state.rows)
    outputs = [Access.whole(head), Access.whole(slots)]
    lowering.add(Turn(inputs=[], outputs=outputs, rows=count, kind=node.kind, name=state.name))
    push = moves.copy(source, log, node.kind, count)
    push.outputs = [Access(log, rows, np.arange(rows - count, rows)[:, None])]
    lowering.add(push)
    lowering.lasting.add(log)
    return log


def with_adjacent_rows(layers: Sequence[Layer]) -> list[Layer]:
    """A layer that cannot take a ring's rows one by one gets a copy of them in their order."""
    result: list[Layer] = []
    for layer in layers:
        if layer.at_once and any(access.tensor.turning for access in layer.inputs):
            layer.at_once = None
        copies: dict[Tensor, Tensor] = {}
        for access in layer.inputs:
            if (ring := access.tensor).turning and not access.takes_single_rows:
                if ring not in copies:
                    copies[ring] = Tensor(ring.name, ring.dtype, ring.size, ring.rows)
                    result.append(moves.copy(ring, copies[ring], "READ_VARIABLE", ring.rows))
                access.tensor = copies[ring]
        result.append(layer)
    return result
