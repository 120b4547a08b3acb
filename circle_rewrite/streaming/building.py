"""Turns a schedule into nodes, with a resource variable for each history."""

import math
from collections import defaultdict
from typing import NamedTuple

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.edits.ports import signatures_of
from circle_rewrite.ir import Graph, Model, Node, Origin, Value
from circle_rewrite.ops import Emitter, builtin_op, declare
from circle_rewrite.ops.variables import (
    assign_variable,
    read_variable,
    unused_variable_names,
    variable_handle,
)
from circle_rewrite.passes.shared.channels import concatenated, run_of
from circle_rewrite.passes.tiling.stencils import overlap
from circle_rewrite.rewrite import Session
from circle_rewrite.streaming.first_state import initializer_nodes
from circle_rewrite.streaming.schedule import History, Schedule


class _Held(NamedTuple):
    """Some rows of one of the window's tensors, in a tensor of the hop."""

    rows: range
    tensor: Value
    start: int
    """The row that the tensor starts with. Those outside of `rows` are of no use."""


def build(model: Model, schedule: Schedule) -> None:
    """Change the main graph, whose tensors the schedule is about."""
    flow, graph = schedule.flow, model.main
    names = dict(zip(schedule.histories, unused_variable_names(model, "history"), strict=False))
    hop, first = _Hop(schedule, names), next(iter(graph))
    b, inputs = hop.b, {}
    initializer = Graph("first_state")
    edit = Session(model).transaction("stream", forced=True)
    if names:
        edit.insert(initializer_nodes(schedule, names), initializer, Origin())
        edit.set_graphs([*model.graphs, initializer])
        b.opaque(builtin_op("CALL_ONCE"), init_subgraph=initializer)
    emitted = 0
    for value in (*flow.inputs, *flow.steps):
        if value in flow.steps:
            hop.compute(value)
        else:
            inputs[value] = hop.receive(value)
        if value in flow.needed_whole:
            edit.replace(value, hop.rows(value, flow.rows(value)))
        place: Node = value.producer or first
        edit.insert(b.nodes[emitted:], place)
        emitted = len(b.nodes)
    edit.remove_if_unused(step.node for step in flow.steps.values())
    edit.set_interface(graph, [inputs.get(value, value) for value in graph.inputs], graph.outputs)
    edit.commit()
    for signature in signatures_of(model, graph):
        signature.inputs = {key: inputs.get(v, v) for key, v in signature.inputs.items()}


class _Hop:
    def __init__(self, schedule: Schedule, names: dict[Value, str]) -> None:
        self.b, self._schedule, self._names = Emitter(), schedule, names
        self._axes = schedule.flow.axes
        self._held: dict[Value, list[_Held]] = defaultdict(list)

    def receive(self, window: Value) -> Value:
        """The input for the new frames."""
        rows = self._schedule.flow.rows(window)[-self._schedule.motions[window].shift :]
        frames = self._like(window, len(rows))
        frames.name, frames.declared = window.name, declare(frames)
        self._held[window].append(_Held(rows, frames, rows.start))
        self._remember(window)
        return frames

    def compute(self, value: Value) -> None:
        step = self._schedule.flow.steps[value]
        for rows in self._schedule.computed[value]:
            tensor = step.emit(self.b, rows, self.rows)
            self._held[value].append(_Held(rows, tensor, step.part(rows).rows.start))
        self._remember(value)

    def rows(self, value: Value, rows: range) -> Value:
        """From the tensors at hand, with the fewest cuts and joins."""
        held, parts, missing = self._held[value], [], rows
        if value not in self._axes:
            return held[0].tensor
        while missing:
            options = (each for each in held if missing.start in each.rows)
            best = max(options, key=lambda e: (len(overlap(e.rows, missing)), -len(e.rows)))
            taken = overlap(best.rows, missing)
            span = range(taken.start - best.start, taken.stop - best.start)
            parts.append(run_of(self.b, best.tensor, self._axes[value], span))
            missing = missing[len(taken) :]
        held.append(_Held(rows, concatenated(self.b, parts, self._axes[value]), rows.start))
        return held[-1].tensor

    def _remember(self, value: Value) -> None:
        """state, new → concatenation(state, new)[len(new):]"""
        if not (history := self._schedule.histories.get(value)):
            return
        b, axis, (fresh, held, period) = self.b, self._axes[value], history
        new, handle = self.rows(value, fresh), variable_handle(b, self._names[value])
        old = read_variable(b, handle, self._like(value, history.length))
        both = b.Concatenation(old, new, axis=axis)
        assign_variable(b, handle, run_of(b, both, axis, range(len(fresh), sizes(both)[axis])))
        if period == 1:
            self._held[value].append(_Held(range(held.start, fresh.stop), both, held.start))
        else:
            own = _in_phase(b, old, axis, history)
            self._held[value].append(_Held(held, own, held.stop - sizes(own)[axis]))

    def _like(self, value: Value, rows: int) -> Value:
        shape = [rows if axis == self._axes[value] else n for axis, n in enumerate(sizes(value))]
        return Value("", value.dtype, tuple(shape), value.quantization)


def _in_phase(b: Emitter, state: Value, axis: int, history: History) -> Value:
    """The first of every `period` appends. The others are for the hops between."""
    shape, shift = list(sizes(state)), len(history.fresh)
    appends = history.length // (shift * history.period)
    if appends == 1:
        return run_of(b, state, axis, range(shift))
    size = shift * math.prod(shape[axis + 1 :])
    periods = b.reshape(state, (math.prod(shape[:axis]) * appends, history.period * size))
    shape[axis] = appends * shift
    return b.reshape(run_of(b, periods, 1, range(size)), shape)
