"""The `b` that a rule builds its replacement with."""

from collections.abc import Callable
from typing import Any

import numpy as np

from circle_rewrite.ir import DType, Node, Op, Quantization, Shape, Value
from circle_rewrite.ops import Emitter, stored_constant
from circle_rewrite.rewrite.match import Match

SMALL_CONSTANT_BYTES = 128
"""A constant up to this size costs no more than the tables of an operator and its result."""
_KERNEL_OPTIONS = frozenset({"asymmetric_quantize_inputs", "quantized_bias_type"})

Objection = Callable[[Node], str | None]
"""Why a target cannot run a node, or None if it can."""


class Builder(Emitter):
    """Nothing that it makes touches the graph until the engine has accepted the whole rewrite."""

    def __init__(self, root: Node, match: Match, objection: Objection | None) -> None:
        super().__init__()
        self.root = root
        self.match = match
        self._objection = objection

    @property
    def result(self) -> Value:
        """The value that is being replaced."""
        return self.root.output

    def value(self, label: str) -> Value:
        """The value behind a label, for a `Const` whose type or quantization matters."""
        value: Value = self.match.bindings[label]
        return value

    def objection(self, node: Node) -> str | None:
        """Why the target cannot run this node. None if it can, or if there is no target."""
        return self._objection(node) if self._objection else None

    def emit(self, op: Op, *operands: Any, **named: Any) -> Any:
        """As `Emitter.emit`. Options that choose a quantized kernel carry over from the match."""
        for option in _KERNEL_OPTIONS.intersection(op.defaults).difference(named):
            named[option] = max(
                (node.options.get(option, 0) for node in self.match.nodes), default=0
            )
        return super().emit(op, *operands, **named)

    def constant(
        self, numbers: Any, dtype: DType | None = None, quantization: Quantization | None = None
    ) -> Value:
        """As `Emitter.constant`, but what came from float16 weights is float16 again if it fits."""
        value = super().constant(numbers, dtype, quantization)
        array = value.array
        if array is None or array.dtype != np.float32 or array.nbytes <= SMALL_CONSTANT_BYTES:
            return value
        sources = (
            stored_constant(v) for node in self.match.nodes for v in node.operands if v.producer
        )
        if not any(source and source.dtype is DType.FLOAT16 for source in sources):
            return value
        with np.errstate(over="ignore"):
            half = array.astype(np.float16)
        return self.Dequantize(Value.constant(half)) if np.array_equal(half, array) else value

    def identity(self, x: Value) -> Value:
        """A copy of `x`, by the cheapest operator that can express its shape."""
        shape: Shape | None = x.shape
        copy: Value
        unknown = 0 if shape is None else sum(not isinstance(dim, int) for dim in shape)
        if shape is not None and unknown <= (0 not in shape):
            copy = self.reshape(x, shape)
        elif shape is not None and len(shape) <= 5:
            copy = self.Slice(x, [0] * len(shape), [-1] * len(shape))
        else:
            copy = self.Reshape(x, self.Shape(x))
        copy.shape = shape
        return copy
