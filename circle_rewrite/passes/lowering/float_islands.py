"""Moves float operators that only select elements to the integer side of a quantized model."""

from circle_rewrite.ir import Node, Value
from circle_rewrite.passes.lowering import require_supported, require_unsupported
from circle_rewrite.rewrite import ANY, ANY_SCALE, Builder, Pass, Var, require
from circle_rewrite.rewrite import operators as op

shrink_float_islands = Pass(
    "shrink_float_islands",
    "Float operators that only select elements move to the integer side of a QUANTIZE or "
    "DEQUANTIZE, if the target only has them there.",
    needs_target=True,
)

x = Var("x")
# Quantizing is monotonic and maps 0 to the zero point, so it also commutes with maxima and pads.
_Selecting = (
    op.Reshape | op.Squeeze | op.ExpandDims | op.Transpose | op.Slice | op.StridedSlice | op.Pad
    | op.MirrorPad | op.ReverseV2 | op.Tile | op.ResizeNearestNeighbor | op.MaxPool2D
    | op.ReduceMax | op.ReduceMin
)  # fmt: skip


@shrink_float_islands.rule(
    op.Quantize(_Selecting(x, ..., options=ANY).node("node")), quantized=ANY_SCALE
)
def select_after_quantize(b: Builder, node: Node, x: Value) -> Value:
    """quantize(select(x)) → select(quantize(x))"""
    require(x.dtype.is_float and b.unsupported_reason(node), "there is no target that lacks it")
    return _in_integers(b, node, b.like(b.root, x))


@shrink_float_islands.rule(_Selecting(op.Dequantize(x), ..., options=ANY), quantized=ANY_SCALE)
def select_before_dequantize(b: Builder, x: Value) -> Value:
    """select(dequantize(x)) → dequantize(select(x))"""
    require_unsupported(b)
    require(not x.is_constant, "it works on a constant")
    return b.Dequantize(_in_integers(b, b.root, x))


def _in_integers(b: Builder, node: Node, x: Value) -> Value:
    require(x.quantization and x.quantization.per_tensor, "the integers do not have one scale")
    result = b.like(node, x, dtype=x.dtype, quantization=x.quantization)
    require_supported(b, f"the target lacks {node.kind} on those integers too")
    return result
