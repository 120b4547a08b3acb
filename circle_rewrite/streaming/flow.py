"""Follows time through the graph: how far each tensor's rows move, and which of them are steady."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.ir import Graph, Node, Read, Value
from circle_rewrite.ops import NotInferable, mac_count
from circle_rewrite.passes.tiling.stencils import overlap
from circle_rewrite.streaming.steps import Framing, NeedsWindow, Step, steps_of


class Motion(NamedTuple):
    """Row i holds what row i + `shift` held `period` hops ago, if both are steady."""

    shift: int
    period: int
    """Above 1 after a stride that does not divide the hop."""
    steady: range
    """The rows that no padding has reached."""

    def through(self, read: Read) -> "Motion":
        """That of a result, as far as this operand decides it."""
        assert read.span
        common = math.gcd(self.shift, read.stride)
        first = -((read.offset - self.steady.start) // read.stride)
        last = (self.steady.stop - read.offset - read.span) // read.stride
        return Motion(
            self.shift // common * read.repeat,
            self.period * read.stride // common,
            range(first * read.repeat, (last + 1) * read.repeat),
        )


class Flow:
    """The tensors of a graph that have a time axis, and the steps that compute rows of them."""

    def __init__(self, graph: Graph, input_axes: Mapping[Value, int]) -> None:
        self.graph, self.inputs = graph, list(input_axes)
        self.axes = dict(input_axes)
        self.steps: dict[Value, Step] = {}
        """In the order of execution."""
        self.barriers: dict[Node, str] = {}
        """The nodes at which time ends, and why."""
        constants = {value for value in graph.values() if value.is_constant}
        for node in graph:
            if not node.has_effects and constants.issuperset(node.operands):
                constants.update(node.outputs)
            elif not self.axes.keys().isdisjoint(node.operands):
                self._add(node, constants)
        stepped = {step.node for step in self.steps.values()}
        self.window_macs = sum(map(mac_count, graph))
        self.other_macs = sum(mac_count(node) for node in graph if node not in stepped)
        self.needed_whole = [
            value
            for value in (*self.inputs, *self.steps)
            if value.is_output or not stepped.issuperset(value.users)
        ]

    def _add(self, node: Node, constants: set[Value]) -> None:
        try:
            steps = steps_of(node, self.axes, constants)
        except (NeedsWindow, NotInferable) as reason:
            self.barriers[node] = str(reason) or "cannot be computed in parts"
            return
        for step in steps:
            self.steps[step.value] = step
            if step.axis is not None and step.rows > 1:
                self.axes[step.value] = step.axis

    def rows(self, value: Value) -> range:
        return range(sizes(value)[self.axes[value]] if value in self.axes else 1)

    def row_bytes(self, value: Value) -> int:
        return value.dtype.bytes_for(math.prod(sizes(value))) // len(self.rows(value))

    def frame_rows(self, source: Value) -> int:
        """Of an input. That is 1 unless it arrives flat, and a reshape then cuts it into frames."""
        if math.prod(sizes(source)) > len(self.rows(source)):
            return 1
        if any(isinstance(step, Framing) for step in self.steps.values()):
            return 1  # The model frames a signal itself, and its reshapes are only a means to that.
        flat = {source}
        for step in self.steps.values():
            for operand, read in step.reads:
                if operand in flat and read.span == 1 and read.stride == 1:
                    flat.add(step.value)
                elif operand in flat:
                    return read.stride if step.regroups else 1
        return 1

    def frames(self, source: Value) -> int:
        return len(self.rows(source)) // self.frame_rows(source)

    def motions(self, hop: int) -> dict[Value, Motion]:
        found = {v: Motion(hop * self.frame_rows(v), 1, self.rows(v)) for v in self.inputs}
        for value, step in self.steps.items():
            if value in self.axes:
                each = [found[operand].through(read) for operand, read in step.reads]
                found[value] = _together(each, self.rows(value))
        return found


def _together(motions: list[Motion], rows: range) -> Motion:
    """Operands that move at different speeds leave no row steady."""
    period = math.lcm(*(motion.period for motion in motions))
    shift, *others = {motion.shift * period // motion.period for motion in motions}
    for motion in motions:
        rows = overlap(rows, motion.steady)
    return Motion(shift, period, range(0) if others else rows)
