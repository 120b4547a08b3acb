"""A plan for running one operator on tensors in another layout."""

from typing import Any, NamedTuple

from circle_rewrite.ir import Node, Shape, Value
from circle_rewrite.ops.index_map import IndexMap


class Plan(NamedTuple):
    """Given operands that are rearranged so, the node gives results that are rearranged so."""

    layouts: dict[int, IndexMap]
    """By slot: the operands are numbered first, and then the results."""
    changes: dict[str, Any]
    """Index operands and options to replace, by name."""

    @property
    def reorders(self) -> bool:
        return any(layout.order for layout in self.layouts.values())


def value_at(node: Node, slot: int) -> Value:
    count = len(node.inputs)
    value = node.inputs[slot] if slot < count else node.outputs[slot - count]
    assert value
    return value


def result_slots(node: Node) -> range:
    return range(len(node.inputs), len(node.inputs) + len(node.outputs))


def tensor_shapes(node: Node) -> dict[int, Shape] | None:
    """By slot, the shapes of the results and of the operands whose axes carry over to them."""
    takes_all = node.op.elementwise or node.op.variadic or node.kind == "BATCH_MATMUL"
    operands = range(len(node.inputs)) if takes_all else [node.op.positions["x"]]
    shapes = {}
    for slot in (*operands, *result_slots(node)):
        shape = value_at(node, slot).shape
        if shape is None or 0 in shape:
            return None
        shapes[slot] = shape
    return shapes
