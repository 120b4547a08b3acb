"""Tracks the batch axis of each tensor, and adapts operands to a new batch size."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from circle_rewrite.edits.ports import change_arguments
from circle_rewrite.ir import Dim, Graph, Node, Shape, Value, hint, is_static, marked, product
from circle_rewrite.ops import Emitter, ShapeError
from circle_rewrite.ops.shapes import expect, shape_of
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.safety import litert_unsupported_reason

MIXES = "it mixes the examples of a batch"
_FIXED = "an operand is fixed to the old batch"


@dataclass
class Batch:
    session: Session
    old: int
    new: Dim
    axes: dict[Value, int]
    calls: Counter[Graph]
    """How many operators call each subgraph."""
    follows_unit_axes: bool
    """Whether a reshape from a batch of 1 puts the examples where its result has a size of 1."""

    def scaled(self, shape: Shape, axis: int) -> list[Dim]:
        return [dim // self.old * self.new if i == axis else dim for i, dim in enumerate(shape)]

    def axis_of(self, node: Node, data: Value) -> int:
        """For operators that take their examples from one operand only."""
        others = (value for value in node.operands if value is not data)
        expect(data in self.axes and not any(value in self.axes for value in others), MIXES)
        return self.axes[data]

    def set_operand(self, node: Node, name: str, sizes: Any) -> None:
        expect(name != "shape" or node.kind == "RESHAPE" or is_static(tuple(sizes)), _FIXED)
        change_arguments(self.session, node, {name: marked(sizes)})

    def _feed(self, node: Node, position: int, b: Emitter) -> None:
        """Put the emitter's nodes before an operand."""
        with self.session.transaction(node, forced=True) as edit:
            edit.insert(b.nodes, node)
            edit.set_operand(node, position, b.nodes[-1].output)

    def repeat(self, node: Node, position: int, axis: int) -> None:
        """Give each example its own copy of an operand that does not depend on the batch."""
        value = node.inputs[position]
        assert value
        expect(isinstance(self.new, int), _FIXED)
        if self.old != 1:
            value = self._common_block(value, axis)
        b = Emitter()
        b.Tile(value, [self.new if i == axis else 1 for i in range(len(shape_of(value)))])
        expect(not litert_unsupported_reason(b.nodes[-1]), _FIXED)
        self._feed(node, position, b)

    def _common_block(self, value: Value, axis: int) -> Value:
        """What a constant holds for one example, if it holds the same for all."""
        if (array := value.array) is None or value.has_several_scales:
            raise ShapeError(_FIXED)
        expect(array.shape[axis] % self.old == 0 and value.dtype.bits >= 8, _FIXED)
        first, *others = np.split(array, self.old, axis)
        expect(all(np.array_equal(first, other) for other in others), _FIXED)
        return Value.constant(first, value.quantization)

    def realign(self, node: Node, position: int, axis: int) -> None:
        """Reshape an operand so that its examples lie along this axis, counted from the end."""
        value = node.operands[position]
        shape = (1,) * (-axis - len(shape_of(value))) + shape_of(value)
        own = self.axes[value] - len(shape_of(value))
        expect(self.old == 1 == product(shape[axis:own]) and is_static(shape), MIXES)
        b = Emitter()
        reshaped = b.Reshape(value, shape)
        self._feed(node, position, b)
        self.set_operand(b.nodes[-1], "shape", self.scaled(shape, axis + len(shape)))
        self.axes[reshaped] = axis + len(shape)

    def move_examples(self, node: Node, source: int, target: int) -> None:
        """Reorder a reshape's operand, from `source` elements before each example to `target`."""
        count, b = hint(product(shape_of(node.x))), Emitter()
        x, reshapes = node.x, []
        for outer, is_to_front in ((source, True), (target, False)):
            if outer > 1:
                sizes: list[Dim] = [outer, 1] if is_to_front else [1, outer]
                x = b.Transpose(b.Reshape(x, marked([*sizes, count // outer])), [1, 0, 2])
                sizes[is_to_front] = self.new
                reshapes.append((b.nodes[-2], [*sizes, count // outer]))
        self._feed(node, 0, b)
        for reshape, sizes in reshapes:
            self.set_operand(reshape, "shape", sizes)
