"""Where each tensor holds the examples of a batch, and the edits that fit an operand to it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from circle_rewrite.ir import Dim, Graph, Node, Shape, Value, is_static, product
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.shapes import expect, shape_of
from circle_rewrite.rewrite import Rewriter
from circle_rewrite.rewrite.safety import kernel_objection

MIXES = "it mixes the examples of a batch"
_FIXED = "an operand is fixed to the old batch"


@dataclass
class Batch:
    rewriter: Rewriter
    old: int
    new: int
    axes: dict[Value, int]
    calls: Counter[Graph]
    """How many operators call each subgraph."""

    def scaled(self, shape: Shape, axis: int) -> list[Dim]:
        return [dim // self.old * self.new if i == axis else dim for i, dim in enumerate(shape)]

    def axis_of(self, node: Node, data: Value) -> int:
        """For operators that take their examples from one operand only."""
        others = (value for value in node.operands if value is not data)
        expect(data in self.axes and not any(value in self.axes for value in others), MIXES)
        return self.axes[data]

    def set_operand(self, node: Node, name: str, sizes: Any) -> None:
        value = Value.constant(np.array(sizes, np.int32), name=self.rewriter.graph.fresh_name(name))
        position = node.op.positions[name]
        node.inputs += [None] * (position + 1 - len(node.inputs))
        former = node.inputs[position]
        self.rewriter.graph.set_input(node, position, value)
        self.rewriter.graph.remove_dead([former.producer] if former else [])

    def repeat(self, node: Node, position: int, axis: int) -> None:
        """Give each example its own copy of an operand that does not depend on the batch."""
        value = node.inputs[position]
        assert value
        if self.old != 1:
            value = self._common_block(value, axis)
        b = Emitter()
        tiled = b.Tile(value, [self.new if i == axis else 1 for i in range(len(shape_of(value)))])
        expect(not kernel_objection(tiled.producer), _FIXED)
        self.rewriter.add(b.nodes, node, node.origin)
        self.rewriter.graph.set_input(node, position, tiled)

    def _common_block(self, value: Value, axis: int) -> Value:
        """What a constant holds for one example, if it holds the same for all."""
        array, quantization = value.array, value.quantization
        expect(array is not None and (not quantization or quantization.per_tensor), _FIXED)
        assert array is not None
        expect(array.shape[axis] % self.old == 0 and value.dtype.bits >= 8, _FIXED)
        first, *others = np.split(array, self.old, axis)
        expect(all(np.array_equal(first, other) for other in others), _FIXED)
        return Value.constant(first, quantization)

    def realign(self, node: Node, position: int, axis: int) -> None:
        """Reshape an operand so that its examples lie along this axis, counted from the end."""
        value = node.operands[position]
        shape = (1,) * (-axis - len(shape_of(value))) + shape_of(value)
        own = self.axes[value] - len(shape_of(value))
        expect(self.old == 1 == product(shape[axis:own]) and is_static(shape), MIXES)
        b = Emitter()
        reshaped = b.Reshape(value, shape)
        self.rewriter.add(b.nodes, node, node.origin)
        self.set_operand(reshaped.producer, "shape", self.scaled(shape, axis + len(shape)))
        self.rewriter.graph.set_input(node, position, reshaped)
        self.axes[reshaped] = axis + len(shape)
