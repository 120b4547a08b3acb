"""A graph seen without its reshapes and transposes: who reads each tensor, and in what layout."""

from dataclasses import dataclass, field

from circle_rewrite.ir import Graph, Node, Value
from circle_rewrite.passes.layout.index_map import IndexMap
from circle_rewrite.passes.layout.moves import index_map_of, route

_VISITS = 8
"""How many layouts are tried on one tensor in one sweep. This keeps a sweep linear."""


@dataclass(eq=False)
class Family:
    """A tensor and its rearranged copies."""

    root: Value
    members: dict[Value, IndexMap]
    """How each comes from the root, in execution order. The root is the first."""
    readers: list[tuple[Node, int, Value]] = field(default_factory=list)
    """Every use, with its operand position, but those that make another member."""
    tried: set[IndexMap] = field(default_factory=set)
    visits_left: int = _VISITS


class Survey:
    """Everything is listed in execution order, so that choices do not depend on earlier edits."""

    def __init__(self, graph: Graph) -> None:
        self.positions: dict[Node, int] = {}
        self.families: dict[Value, Family] = {}
        """The family of each value of known rank."""
        for position, node in enumerate(graph):
            self.positions[node] = position
            first = 1 if self._extends_family(node) else 0
            for slot, value in enumerate(node.inputs[first:], first):
                if value and not value.is_constant and (family := self._family(value)):
                    family.readers.append((node, slot, value))
            for value in node.outputs:
                self._family(value)

    def _family(self, value: Value) -> Family | None:
        if value not in self.families and value.shape is not None:
            self.families[value] = Family(value, {value: IndexMap(value.shape, value.shape)})
        return self.families.get(value)

    def _extends_family(self, node: Node) -> bool:
        step = index_map_of(node)
        if not step or node.x.is_constant or not (family := self._family(node.x)):
            return False
        mapping = family.members[node.x].then(step)
        if mapping is None or route(mapping) is None:
            return False
        family.members[node.output] = mapping
        self.families[node.output] = family
        return True
