"""Which type each operator computes in, and why some stay float."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Activation, DType, Graph, Node, Value
from circle_rewrite.ops import RESHAPES, real_constant, stored_constant
from circle_rewrite.passes.shared.patterns import AnyLayer
from circle_rewrite.quantization.lstm import FUSED_LSTM, lstm_obstacle
from circle_rewrite.quantization.statistics import Histogram
from circle_rewrite.targets import Target

FLOAT = DType.FLOAT32
_WIDEST_RANGE = 1e7
"""Beyond this, the numbers are masks that stand for infinity."""
_WIDEST_COMPARED = 32
"""Kernels that compare take no scale of 1 or more."""
_MASK = -1000
_UNLIKE_RANGES = 1.5


def reals(node: Node) -> list[Value]:
    return [value for value in (*node.operands, *node.outputs) if value.dtype is FLOAT]


def has_constant_weights(node: Node) -> bool:
    """Whether it is a float layer whose filter and bias can be read."""
    if not AnyLayer.matches(node) or node.pinned or node.options.get("weights_format"):
        return False
    given = filter(None, (node.filter, node.bias))
    is_float = node.x.dtype is node.filter.dtype is FLOAT
    return is_float and all(real_constant(value) is not None for value in given)


def only_unpacks(node: Node) -> bool:
    return bool(node.outputs and stored_constant(node.output))


def _compares_with_zero(node: Node) -> bool:
    """As a mask does. Zero is the one number that every scale stores exactly."""
    if node.output.dtype is not DType.BOOL or node.op.operands != ("x", "y"):
        return False
    return any(each is not None and not each.any() for each in map(real_constant, node.operands))


@dataclass(frozen=True)
class IntegerKernels:
    """As a target for lowering, it lacks whatever could not be quantized."""

    target: Target | None
    name: str = "integer arithmetic"

    def unsupported_reason(self, node: Node) -> str | None:
        if AnyLayer.matches(node) and node.x.dtype is FLOAT and node.filter.dtype is not FLOAT:
            return "its weights are packed"
        if node.op.control_flow or node.kind == "DYNAMIC_UPDATE_SLICE":
            return self.target.unsupported_reason(node) if self.target else None
        is_converter = node.op.converts and not only_unpacks(node)
        return self.obstacle(node, DType.INT8) if reals(node) and not is_converter else None

    def obstacle(self, node: Node, dtype: DType) -> str | None:
        """Why this float node cannot compute in that type."""
        if dtype is FLOAT:
            is_served = not self.target or self.target.falls_back or self._has_kernel(node, FLOAT)
            return None if is_served else "the target has no float kernel for it"
        if reason := self._litert_obstacle(node, dtype):
            return reason
        # Lowering finds another way for a move, and a table for a function of one byte.
        is_table = dtype is DType.INT8 and node.op.operands == ("x",) and node.op.elementwise
        if self.target and not (node.op.moves_data or is_table or self._has_kernel(node, dtype)):
            return f"{self.target.name} has no {dtype} kernel for it"
        return None

    def _litert_obstacle(self, node: Node, dtype: DType) -> str | None:
        op, lacking = node.op, f"LiteRT has no {dtype} kernel for it"
        if node.kind == FUSED_LSTM:
            is_compiled = bool(self.target and self.target.compiler)
            return lstm_obstacle(node, is_compiled) if dtype is DType.INT8 else lacking
        if AnyLayer.matches(node) and not has_constant_weights(node):
            return "its weights are not plain constants"
        if (node.has_effects and not op.shares_scale) or node.subgraphs or node.pinned:
            return "it has state, calls a subgraph or is not described"
        if node.options.get("activation", 0) > Activation.RELU6:
            return "its fused activation is no clamp"
        if node.kind in RESHAPES or node.kind == "SHAPE" or (op.shares_scale and not op.types):
            return None
        changes_type = op.elementwise and len(reals(node)) < len(node.operands) + 1
        changes_type &= not _compares_with_zero(node)
        return lacking if changes_type or dtype not in (op.types or ()) else None

    def _has_kernel(self, node: Node, dtype: DType) -> bool:
        kernel = self.target.kernels.get(node.kind) if self.target else None
        if not (kernel and kernel.types):
            return True
        # A rule lists the types of the data, in which `x` need not come first.
        position = node.op.positions.get("x", 0)
        position -= sum(index < position for index in node.op.index_positions)
        return any(dtype in rule.operands[: position + 1][-1] for rule in kernel.types)


class Need(NamedTuple):
    """A type that an operator is to have in the place of the mode's."""

    dtype: DType
    reason: str = ""


class Precisions:
    """`types` has the nodes that become integer, and `reasons` those that cannot."""

    def __init__(
        self,
        nodes: Iterable[Node],
        seen: Mapping[Value, Histogram],
        kernels: IntegerKernels,
        dtype: DType,
        needs: Mapping[Node, Need],
    ) -> None:
        self._seen = seen
        self.types: dict[Node, DType] = {}
        self.reasons: dict[Node, str] = {}
        for node in nodes:
            if reals(node) and not (
                node.op.converts or node.op.control_flow or node.kind == "DENSIFY"
            ):
                self._choose(node, kernels, needs.get(node, Need(dtype)))
        for node in list(self.types):
            if reason := self._special_numbers(node):
                self.reasons[node] = reason
                del self.types[node]

    def _choose(self, node: Node, kernels: IntegerKernels, need: Need) -> None:
        is_wide = need.dtype is DType.INT16
        if node.op.shares_scale:  # It rounds nothing, so it takes what it is given.
            is_wide |= any(
                self.types.get(v.producer) is DType.INT16 for v in node.data if v.producer
            )
        dtype = DType.INT16 if is_wide and not kernels.obstacle(node, DType.INT16) else DType.INT8
        if reason := kernels.obstacle(node, dtype) or self._range_obstacle(node):
            self.reasons[node] = reason
        elif need.dtype is FLOAT:
            self.reasons[node] = need.reason
        else:
            self.types[node] = dtype

    def _range_obstacle(self, node: Node) -> str | None:
        values = node.outputs if node.op.shares_scale else reals(node)
        if node.kind == "PADV2" and all(user.kind == "MAX_POOL_2D" for user in node.output.users):
            values = [node.x]  # It pads with minus infinity, and the lowest integer does as well.
        extent = np.max([self.extent(value) for value in values], initial=0)
        widest = _WIDEST_COMPARED if _compares_with_zero(node) else _WIDEST_RANGE
        return None if extent < widest else f"it meets numbers as large as {extent:.3g}"

    def _special_numbers(self, node: Node) -> str | None:
        """Numbers that are there for being tiny or huge, which no range has steps for."""
        is_guard = node.kind in ("ADD", "MAXIMUM") and any(map(stored_constant, node.operands))
        if is_guard and any(u.op.pole is not None and u in self.reasons for u in node.output.users):
            return "it keeps a float operator away from zero"
        logits = (v for v in reals(node) if any(u.kind == "SOFTMAX" for u in v.users))
        if any(value in self._seen and self._seen[value].low < _MASK for value in logits):
            return "a mask meets the softmax"
        return None

    def extent(self, value: Value) -> float:
        seen = self._seen.get(value)
        numbers = [seen.low, seen.high] if seen else real_constant(value)
        return 0 if numbers is None else float(np.abs(numbers).max(initial=0))

    def join_in_float(self, graph: Graph) -> None:
        """Concatenations of unlike ranges that only moves follow stay float, as do those moves."""
        joined: set[Node | None] = set()
        for node in final_moves(graph):
            extents = [self.extent(value) for value in node.data]
            is_unlike = node.op.variadic and max(extents) > _UNLIKE_RANGES * min(extents)
            if is_unlike or any(value.producer in joined for value in node.data):
                joined.add(node)
                self.types.pop(node, None)

    def drop_idle_islands(self, entry_graphs: Iterable[Graph]) -> None:
        """Between float operators, only a layer is worth two conversions."""
        outer = set(entry_graphs)
        for node in reversed(list(self.types)):
            writers = [value.producer for value in node.data if not stored_constant(value)]
            users = [user for value in node.outputs for user in value.users]
            is_fed_floats = all(writer in self.reasons for writer in writers)
            is_carried = node.graph not in outer and any(v.is_output for v in node.outputs)
            feeds_floats = all(
                u not in self.types and u.kind not in ("QUANTIZE", "WHILE") for u in users
            )
            if is_fed_floats and feeds_floats and not (node.op.macs or is_carried):
                del self.types[node]


def final_moves(graph: Graph) -> Iterator[Node]:
    """The operators that only move numbers on their way to the outputs, in order."""
    final: set[Node] = set()
    for node in reversed(list(graph)):
        if node.op.moves_data and all(final.issuperset(v.users) for v in node.outputs):
            final.add(node)
    return filter(final.__contains__, graph)
