"""The `b` that a rule builds its replacement with."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from circle_rewrite.ir import DType, Node, Op, Quantization, Value
from circle_rewrite.ops import Emitter, stored_constant
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.rules import Keeps

if TYPE_CHECKING:
    from circle_rewrite.rewrite.transaction import Transaction

SMALL_CONSTANT_BYTES = 128
"""A constant up to this size costs no more than the tables of an operator and its result."""
_KERNEL_OPTIONS = frozenset({"asymmetric_quantize_inputs", "quantized_bias_type"})


class Builder(Emitter):
    """Nothing that it makes touches the graph until the engine has accepted the whole rewrite."""

    def __init__(self, root: Node, match: Match, transaction: Transaction) -> None:
        super().__init__()
        self.root = root
        self.match = match
        self.transaction = transaction
        self.session = transaction.session

    @property
    def result(self) -> Value:
        """The value that is being replaced."""
        return self.root.output

    def keeps(self, what: Keeps) -> None:
        """Declare what this rewrite keeps of float results, in place of what its pass declares."""
        self.transaction.keeps = what

    def value(self, label: str) -> Value:
        """The value that a label stands for, for a `Const` whose type or quantization matters."""
        value: Value = self.match.bindings[label]
        return value

    def unsupported_reason(self, node: Node) -> str | None:
        """Why the target cannot run this node. None if it can, or if there is no target."""
        return self.session.unsupported_reason(node)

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
