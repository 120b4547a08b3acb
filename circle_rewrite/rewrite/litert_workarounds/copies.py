"""An operator that copies a tensor into memory of its own, on every call."""

from circle_rewrite.ir import DType, Graph, Node, Origin, Value
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.registry import NUMBERS
from circle_rewrite.rewrite.transaction import Transaction


def stage_copy(edit: Transaction, value: Value, place: Node | Graph, origin: Origin) -> Value:
    """MAXIMUM needs no shape, runs on most targets, and shares no memory itself."""
    b = Emitter()
    if value.dtype in NUMBERS:
        b.Maximum(value, value, quantization=value.quantization)
    elif value.dtype is DType.BOOL:
        b.LogicalOr(value, value)
    else:
        b.Concatenation(value)
    if edit.session.unsupported_reason(b.nodes[0]) and value.rank:
        b = Emitter()
        b.Concatenation(value)
    (copy,) = b.nodes
    copy.pinned = True
    edit.insert(b.nodes, place, origin)
    return copy.output


def is_copy(node: Node) -> bool:
    return node.kind in ("MAXIMUM", "LOGICAL_OR") and len(set(node.inputs)) == 1
