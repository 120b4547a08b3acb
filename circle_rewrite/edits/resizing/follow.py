"""Takes the new sizes through a graph, operator by operator."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from circle_rewrite.edits.ports import change_arguments
from circle_rewrite.edits.resizing import reshapes, selections, values, windows
from circle_rewrite.edits.resizing.tracker import CONVERT_AGAIN, Changes, Tracker, Undecided
from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Graph, Model, Node, Value
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops import (
    AXIS_SPLITS,
    DESCRIBED,
    RESHAPES,
    RESIZES,
    NotInferable,
    ShapeError,
    infer_node,
)
from circle_rewrite.ops.propagation import CALLS, pass_shape
from circle_rewrite.ops.shapes import expect
from circle_rewrite.rewrite import Session

_RULES: dict[str, Callable[[Tracker, Node], Changes]] = {
    "RESHAPE": reshapes.reshape,
    "SLICE": selections.slice_,
    "STRIDED_SLICE": selections.strided_slice,
    "TRANSPOSE_CONV": windows.transpose_conv,
    **{name: windows.pool for name, op in DESCRIBED.items() if op.is_pool},
    **dict.fromkeys(("BROADCAST_TO", "FILL", "TILE"), reshapes.repetition),
    **dict.fromkeys(("GATHER", "GATHER_ND"), selections.gather),
    **dict.fromkeys(("RFFT2D", "TOPK_V2"), selections.whole_last_axes),
    **dict.fromkeys(AXIS_SPLITS, selections.split),
    **dict.fromkeys(RESIZES, windows.resize),
}


class Follower:
    def __init__(self, model: Model, tracker: Tracker) -> None:
        self._session, self._tracker = Session(model), tracker
        self._callers = model.callers()
        self.followed: list[Node] = []
        """The operators whose constants were changed."""

    def run(self, graph: Graph) -> None:
        """The graph's inputs have their new shapes. Raises ModelError."""
        tracker = self._tracker
        for value in graph.inputs:
            tracker.record(value, tracker.axes(value))
            tracker.record_image(value, 1)
            tracker.record_image(value, 2)  # With channels first.
        missing = {node: {v.producer for v in node.operands if v.producer} for node in graph}
        ready = deque(node for node, producers in missing.items() if not producers)
        waiting: list[Node] = []
        while ready or waiting:
            if not ready:
                waiting.remove(node := self._visit_any(waiting))
            elif self._visit(node := ready.popleft(), can_wait=True):
                waiting.append(node)
                continue
            for user in dict.fromkeys(user for value in node.outputs for user in value.users):
                missing[user].remove(node)
                if not missing[user]:
                    ready.append(user)
        for node in list(graph):
            with suppress(NotInferable):
                self._follow_numbers(node)

    def _visit_any(self, waiting: list[Node]) -> Node:
        """One whose meaning the graph has shown by now, or else one that needs no such proof."""
        for can_wait in (True, False):
            doubts = []
            for node in waiting:
                if not (doubt := self._visit(node, can_wait)):
                    return node
                doubts.append(doubt)
        raise ModelError(str(doubts[0]))

    def _visit(self, node: Node, can_wait: bool) -> Undecided | None:
        """Follow and infer a node, or leave it as it is and say what is in doubt."""
        tracker = self._tracker
        tracker.can_wait = can_wait
        try:
            if tracker.choices.of(node) is not False:
                self._follow(node)
            self._infer(node)
        except Undecided as doubt:
            return doubt
        except ShapeError as error:
            way_out = f"End the model before it with --outputs, or {CONVERT_AGAIN}"
            raise ModelError(f"{node}: {error}. {way_out}") from error
        return None

    def _follow(self, node: Node) -> None:
        if node.kind == "WHILE":
            values.check_loop(self._tracker, node)
        if node.pinned or node.kind not in _RULES:
            return
        try:
            changes = _RULES[node.kind](self._tracker, node)
        except NotInferable:
            is_stale = any(map(self._tracker.stale_axes, node.data))
            is_computed = any(v.producer for v in node.operands if v not in node.data)
            expect(is_computed or not is_stale, "its constants cannot follow an unknown shape")
            return
        for name, given in changes.items():
            sizes = given if isinstance(given, list) else [given]
            is_fixed = all(isinstance(size, int) for size in sizes)
            expect(is_fixed, f"its {name} would have to follow a size that is chosen at run time")
        if changes:
            change_arguments(self._session, node, changes)
            self.followed.append(node)

    def _infer(self, node: Node) -> None:
        tracker, former = self._tracker, self._tracker.former[node]
        for value in node.outputs:
            value.elements = None
            value.shape = None if node.op.pure else value.shape
        if node.pinned:
            with suppress(ShapeError):
                infer_node(node)
        else:
            table = values.stale_table(tracker, node)
            expect(not table or node.op.has_window, str(table))
            infer_node(node)  # It says best what is wrong with the channels of a convolution.
            expect(not table, str(table))
        if node.kind in CALLS and not node.pinned:
            self._call(node)
        for value, was in zip(node.outputs, former.outputs, strict=True):
            is_same = None in (value.rank, was.rank) or value.rank == was.rank
            expect(is_same, f"its result would have {value.rank} dimensions, not {was.rank}")
        if node.op.is_opaque:
            moved = any(axis.is_rearranged for v in node.operands for axis in tracker.axes(v))
            expect(not moved, "it is not known to take another size")
        self._record(node)

    def _record(self, node: Node) -> None:
        tracker = self._tracker
        tracker.carry(node)
        if node.pinned or node.op.is_opaque:
            return
        if node.kind in RESHAPES or (node.kind == "FULLY_CONNECTED" and not node.keep_num_dims):
            tracker.record(node.output, reshapes.result_axes(tracker, node))
        elif node.op.has_window:
            tracker.record_image(node.x)
            tracker.record_image(node.output)
        elif "paddings" in node.op.positions:
            tracker.unpadded |= {(a.old, a.new) for a in tracker.axes(node.x)}

    def _call(self, node: Node) -> None:
        """Start each subgraph at its caller's new shapes. Inference can only widen them."""
        tracker = self._tracker
        for callee in node.subgraphs:
            if self._callers[callee] == 1:
                for parameter, argument in zip(callee.inputs, node.values, strict=True):
                    pass_shape(argument, parameter)
                    if tracker.former[parameter].shape == tracker.former[argument].shape:
                        tracker.record(parameter, tracker.axes(argument))
                self.run(callee)
            elif any(map(tracker.stale_axes, node.operands)):
                states_sizes = any(n.kind in _RULES for g in reachable([callee]) for n in g)
                expect(not states_sizes, "it shares a subgraph whose constants may state a size")
            if len(callee.outputs) == len(node.outputs):
                for result, returned in zip(node.outputs, callee.outputs, strict=True):
                    result.shape = returned.shape

    def _follow_numbers(self, node: Node) -> None:
        try:
            found = [] if node.pinned else list(values.stale_numbers(self._tracker, node))
        except Undecided as doubt:
            raise ModelError(str(doubt)) from None
        for user, position, number in found:
            numbers = np.full_like(user.operands[position].array, number)
            with self._session.transaction(user, forced=True) as edit:
                edit.set_operand(user, position, Value.constant(numbers))
            self.followed.append(user)
