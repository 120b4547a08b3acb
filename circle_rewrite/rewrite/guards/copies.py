"""An operator that copies a tensor into memory of its own, on every call."""

from circle_rewrite.ir import DType, Node, Origin, Value
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.registry import NUMBERS
from circle_rewrite.rewrite.rewriter import Rewriter


def insert_copy(rewriter: Rewriter, value: Value, before: Node | None, origin: Origin) -> Node:
    """MAXIMUM needs no shape, runs on every target, and shares no memory itself."""
    b = Emitter()
    if value.dtype in NUMBERS:
        b.Maximum(value, value, quantization=value.quantization)
    elif value.dtype is DType.BOOL:
        b.LogicalOr(value, value)
    else:
        b.Concatenation(value)
    (copy,) = b.nodes
    copy.pinned = True
    rewriter.add([copy], before, origin)
    return copy


def is_copy(node: Node) -> bool:
    return node.kind in ("MAXIMUM", "LOGICAL_OR") and len(set(node.inputs)) == 1
