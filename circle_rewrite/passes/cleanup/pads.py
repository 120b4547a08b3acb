"""Pads in a row, and PADV2 where PAD does the same."""

import numpy as np

from circle_rewrite.ir import Activation, Array, Node, Padding, Value
from circle_rewrite.ops import real_constant
from circle_rewrite.ops.shapes import numbers
from circle_rewrite.rewrite import (
    ANY,
    SAME_SCALE,
    Builder,
    Const,
    Pass,
    Phase,
    Var,
    Weights,
    permutation,
    refuse,
    require,
)
from circle_rewrite.rewrite.operators import MaxPool2D, Pad, PadV2, Transpose

fuse_pads = Pass("fuse_pads", "Two pads with the same value become one.")
# Late, so that a pad of -inf first gets the chance to become a pool's own padding.
substitute_padv2_to_pad = Pass(
    "substitute_padv2_to_pad", "PADV2 becomes PAD where zeros give the same result.", Phase.FINISH
)

_NEVER_NEGATIVE = ("RELU", "RELU6", "RELU_0_TO_1", "ABS", "LOGISTIC")
_KEEPS_SIGN = ("RESHAPE", "TRANSPOSE", "MAX_POOL_2D")
_MOST_NODES_TO_SEARCH = 8

x, paddings = Var("x"), Var("paddings")


@fuse_pads.rule(
    (Pad | PadV2)((Pad | PadV2)(x, ...).node("inner"), ...).node("outer"), quantized=SAME_SCALE
)
def merge_pads(b: Builder, inner: Node, outer: Node, x: Value) -> Value:
    """pad(pad(x, a), b) → pad(x, a + b)"""
    require(_fill(inner) == _fill(outer), "they pad with different values")
    return b.like(outer, x, _amounts(inner) + _amounts(outer))


@substitute_padv2_to_pad.rule(PadV2(x, paddings, Weights("c")).node("pad"), quantized=SAME_SCALE)
def pad_with_zero(b: Builder, pad: Node, x: Value, paddings: Value) -> Value:
    """padv2(x, 0) → pad(x)"""
    require(_fill(pad) == 0, "it does not pad with zero")
    return b.Pad(x, paddings)


_padded = PadV2(x, paddings, Weights("c")).node("pad")


@substitute_padv2_to_pad.rule(
    MaxPool2D(_padded | Transpose(_padded, Const("perm")), options=ANY, activation=ANY).node("pool")
)
def pad_before_max_pool(b: Builder, pool: Node, pad: Node, x: Value, perm: Array | None) -> Value:
    """max_pool(padv2(x, c)) → max_pool(pad(x)), if c ≤ 0 ≤ x and no window is all padding"""
    require(_fill(pad) <= 0, "it pads with a positive value")
    require(_is_never_negative(x), "the input may be negative")
    amounts = _amounts(pad) if perm is None else _amounts(pad)[list(permutation(perm))]
    window = np.array([[1], [pool.filter_height], [pool.filter_width], [1]])
    is_covered = pool.padding == Padding.VALID and (amounts < window).all()
    require(is_covered, "a window may hold nothing but padding")
    padded = b.Pad(x, pad.paddings)
    return b.like(pool, padded if perm is None else b.Transpose(padded, b.value("perm")))


def _amounts(pad: Node) -> Array:
    return np.reshape(numbers(pad.paddings), (-1, 2))


def _fill(pad: Node) -> float:
    """The real number that it pads with."""
    if pad.kind == "PAD":
        return 0
    value = real_constant(pad.value)
    if value is None or value.size != 1:
        refuse("the value that it pads with is computed")
    return value.item()


def _is_never_negative(value: Value) -> bool:
    for _ in range(_MOST_NODES_TO_SEARCH):
        if (node := value.producer) is None or node.op.is_opaque:
            return False
        if node.kind not in _KEEPS_SIGN:
            clamps = node.options.get("activation") in (Activation.RELU, Activation.RELU6)
            return clamps or node.kind in _NEVER_NEGATIVE
        value = node.x
    return False
