"""Groups each tensor with its reshaped and transposed copies, and lists who reads which."""

from collections import Counter

from circle_rewrite.ir import Graph, Node, Shape, Value
from circle_rewrite.ops.index_map import IndexMap
from circle_rewrite.passes.layout.moves import index_map_of, route
from circle_rewrite.passes.layout.plan import Plan

_VISITS = 8
"""How many layouts are tried on one tensor in one sweep. This keeps a sweep linear."""
_PROPOSALS = 4 * _VISITS
"""Likewise for a node, which each of thousands of operands could otherwise ask in turn."""


class TensorGroup:
    """A tensor and its rearranged copies."""

    def __init__(self, root: Value, shape: Shape, writer: tuple[Node, int] | None) -> None:
        self.root = root
        self.writer = writer
        """The root's producer, and the root's slot there."""
        self.members = {root: IndexMap(shape, shape)}
        """How each comes from the root, in execution order. The root is the first."""
        self.readers: list[tuple[Node, int, Value]] = []
        """Every use, with its operand position, but those that make another member."""
        self.tried: set[IndexMap] = set()
        self.visits_left = _VISITS

    def written(self, plans: dict[Node, Plan]) -> IndexMap | None:
        """The root's new layout under these plans, if it gets one."""
        plan = plans.get(self.writer[0]) if self.writer else None
        return plan.layouts.get(self.writer[1]) if plan and self.writer else None


class TensorGroups:
    """Everything is listed in execution order, so that choices do not depend on earlier edits."""

    def __init__(self, graph: Graph) -> None:
        self.positions: dict[Node, int] = {}
        self.by_value: dict[Value, TensorGroup] = {}
        """The group of each value of known rank."""
        self._proposals: Counter[Node] = Counter()
        for position, node in enumerate(graph):
            self.positions[node] = position
            first = 1 if self._extends_group(node) else 0
            for slot, value in enumerate(node.inputs[first:], first):
                if value and not value.is_constant and (group := self._group(value)):
                    group.readers.append((node, slot, value))
            for slot, value in enumerate(node.outputs, len(node.inputs)):
                self._group(value, (node, slot))

    def admits_proposal(self, node: Node) -> bool:
        """Whether to try one more layout on the node. It must not have been edited since."""
        self._proposals[node] += 1
        return bool(node.graph) and node in self.positions and self._proposals[node] <= _PROPOSALS

    def _group(self, value: Value, writer: tuple[Node, int] | None = None) -> TensorGroup | None:
        if value not in self.by_value and value.shape is not None:
            self.by_value[value] = TensorGroup(value, value.shape, writer)
        return self.by_value.get(value)

    def _extends_group(self, node: Node) -> bool:
        step = index_map_of(node)
        if not step or node.x.is_constant or not (group := self._group(node.x)):
            return False
        mapping = group.members[node.x].then(step)
        if mapping is None or route(mapping) is None:
            return False
        group.members[node.output] = mapping
        self.by_value[node.output] = group
        return True
