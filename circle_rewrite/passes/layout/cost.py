"""Estimates the run time of reshapes, transposes and the operators that a layout slows down."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from circle_rewrite.ir import Node, Shape, hint, product
from circle_rewrite.ops.index_map import IndexMap
from circle_rewrite.passes.layout.moves import index_map_of, route
from circle_rewrite.passes.layout.plan import Plan

# Rough figures from XNNPACK, in elements that could be copied meanwhile.
OPERATOR_OVERHEAD = 4096
_PADDED_ROW_OVERHEAD = 32


class Cost(NamedTuple):
    transposed: int = 0
    operators: int = 0
    copied: int = 0
    """Elements that reshapes pass on, which a runtime may have to copy, and like overheads."""

    @staticmethod
    def of(nodes: Iterable[Node]) -> Cost:
        return Cost(*map(sum, zip(*map(node_cost, nodes), strict=True)))

    def by_elements(self) -> int:
        """One number, in which transposed elements count before all else."""
        return (self.transposed << 64) + self.operators * OPERATOR_OVERHEAD + self.copied

    def by_operators(self) -> int:
        return (self.operators << 64) + self.transposed

    def improves_on(self, other: Cost) -> bool:
        return self.operators <= other.operators and self.by_elements() < other.by_elements()


def map_cost(mapping: IndexMap | None) -> Cost | None:
    """None if no operators can express the map."""
    if mapping is None or (steps := route(mapping)) is None:
        return None
    elements, transposes = mapping.elements, bool(mapping.order)
    return Cost(elements * transposes, len(steps), elements * (len(steps) - transposes))


def node_cost(node: Node, plan: Plan | None = None) -> Cost:
    """The part of a node's work that depends on the layout, as it is or under a plan."""
    if mapping := index_map_of(node):
        return Cost(mapping.elements, 1) if mapping.order else Cost(0, 1, mapping.elements)
    if node.pinned or node.kind not in ("PAD", "CONCATENATION", "PACK"):
        return Cost(operators=1)
    layout = plan.layouts.get(len(node.inputs)) if plan else None
    shape = (layout.target if layout else node.output.shape) or (1,)
    if node.kind == "PAD":
        return Cost(0, 1, _PADDED_ROW_OVERHEAD * hint(product(shape[:-1])))
    axis = plan.changes.get("axis", node.axis) if plan else node.axis
    # Joining element by element takes several times as long as a transpose.
    return Cost(2 * hint(product(shape)) * _interleaves(shape, axis, len(node.inputs)), 1)


def _interleaves(shape: Shape, axis: int, count: int) -> bool:
    return product(shape[axis:]) == count > 1 and hint(product(shape)) > OPERATOR_OVERHEAD
