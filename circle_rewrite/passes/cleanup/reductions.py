"""Merges consecutive reductions, and folds a RESHAPE after one into its keep_dims."""

from circle_rewrite.ir import DType, Node, Value, product
from circle_rewrite.passes.shared.patterns import AnyReduction
from circle_rewrite.passes.shared.values import reduced_axes, reshaped
from circle_rewrite.rewrite import (
    ANY,
    SAME_SCALE,
    Builder,
    Operator,
    Pass,
    Var,
    known_shape,
    require,
)
from circle_rewrite.rewrite.operators import Mean, Reshape
from circle_rewrite.rewrite.rules import Keeps

fuse_mean_with_mean = Pass("fuse_mean_with_mean", "Two MEANs in a row become one.")
fuse_reductions = Pass(
    "fuse_reductions",
    "Two other reductions of one kind become one, and a RESHAPE after one becomes keep_dims.",
)

_MOST_TERMS = 1 << 13
"""Kernels add one float32 after another. Over a flat image, each term costs 1e-8 of the sum."""

_NotMean = Operator(AnyReduction.ops - Mean.ops)

x = Var("x")


@fuse_mean_with_mean.rule(Mean(Mean(x, ..., keep_dims=ANY).node("inner"), ..., keep_dims=ANY))
@fuse_reductions.rule(
    _NotMean(_NotMean(x, ..., keep_dims=ANY).node("inner"), ..., keep_dims=ANY),
    quantized=SAME_SCALE,
)
def merge_reductions(b: Builder, inner: Node, x: Value) -> Value:
    """mean(mean(x, a), b) → mean(x, a and b), and likewise for the other reductions"""
    outer = b.root
    require(inner.op is outer.op, "they are different reductions")
    _require_no_requantization(outer)
    first = reduced_axes(inner)
    left = [a for a in range(len(known_shape(x))) if inner.keep_dims or a not in first]
    axes = sorted({*first, *(left[axis] for axis in reduced_axes(outer))})
    if outer.op.picks:
        b.keeps(Keeps.NUMBERS)
    if outer.kind in ("MEAN", "SUM") and x.dtype.is_float:
        terms = product(known_shape(x)[axis] for axis in axes)
        require(isinstance(terms, int) and terms <= _MOST_TERMS, "one long sum is less precise")
    return reshaped(b, b.like(outer, x, axes, keep_dims=inner.keep_dims and outer.keep_dims))


@fuse_reductions.rule(
    Reshape(AnyReduction(x, ..., keep_dims=ANY).node("reduce"), ...), quantized=SAME_SCALE
)
def reshape_into_keep_dims(b: Builder, reduce: Node, x: Value) -> Value:
    """reshape(sum(x)) → sum(x) with the other keep_dims, if that gives the same shape"""
    _require_no_requantization(reduce)
    result = b.like(reduce, x, keep_dims=not reduce.keep_dims)
    require(known_shape(result) == b.result.shape, "keep_dims does not give that shape")
    return result


def _require_no_requantization(node: Node) -> None:
    rounds = node.x.quantization or (node.kind == "MEAN" and node.x.dtype is not DType.FLOAT32)
    require(not rounds or node.op.picks, "its integer kernel rounds")
