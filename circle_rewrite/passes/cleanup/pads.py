"""Merges consecutive pads, and replaces PADV2 by PAD where zeros do the same."""

import numpy as np

from circle_rewrite.analysis.ranges import is_never_negative
from circle_rewrite.ir import Array, Node, Padding, Value
from circle_rewrite.passes.shared.pads import pad_fill, require_zero_fill
from circle_rewrite.passes.shared.patterns import AnyPad
from circle_rewrite.passes.shared.values import pad_amounts
from circle_rewrite.rewrite import (
    ANY,
    SAME_SCALE,
    Builder,
    Const,
    Pass,
    Var,
    Weights,
    permutation,
    require,
)
from circle_rewrite.rewrite.operators import MaxPool2D, PadV2, Transpose

fuse_pads = Pass("fuse_pads", "Two pads with the same value become one.")
# Late, so that a pad of -inf first gets the chance to become a pool's own padding.
substitute_padv2_to_pad = Pass(
    "substitute_padv2_to_pad", "PADV2 becomes PAD where zeros give the same result."
)


x, paddings = Var("x"), Var("paddings")
_padded = PadV2(x, paddings, Weights("c")).node("pad")


@fuse_pads.rule(AnyPad(AnyPad(x, ...).node("inner"), ...).node("outer"), quantized=SAME_SCALE)
def merge_pads(b: Builder, inner: Node, outer: Node, x: Value) -> Value:
    """pad(pad(x, a), b) → pad(x, a + b)"""
    require(pad_fill(inner) == pad_fill(outer), "they pad with different values")
    first, second = pad_amounts(inner), pad_amounts(outer)
    require(first.shape == second.shape, "they pad tensors of different ranks")
    return b.like(outer, x, first + second)


@substitute_padv2_to_pad.rule(_padded, quantized=SAME_SCALE)
def pad_with_zero(b: Builder, pad: Node, x: Value, paddings: Value) -> Value:
    """padv2(x, 0) → pad(x)"""
    require_zero_fill(pad)
    return b.Pad(x, paddings)


@substitute_padv2_to_pad.rule(
    MaxPool2D(_padded | Transpose(_padded, Const("perm")), options=ANY, activation=ANY).node("pool")
)
def pad_before_max_pool(b: Builder, pool: Node, pad: Node, x: Value, perm: Array | None) -> Value:
    """max_pool(padv2(x, c)) → max_pool(pad(x)), if c ≤ 0 ≤ x and no window is all padding"""
    require(pad_fill(pad) <= 0, "it pads with a positive value")
    require(is_never_negative(x), "the input may be negative")
    amounts = pad_amounts(pad) if perm is None else pad_amounts(pad)[list(permutation(perm))]
    window = np.array([[1], [pool.filter_height], [pool.filter_width], [1]])
    is_covered = pool.padding == Padding.VALID and (amounts < window).all()
    require(is_covered, "a window may hold nothing but padding")
    padded = b.Pad(x, pad.paddings)
    return b.like(pool, padded if perm is None else b.Transpose(padded, b.value("perm")))
