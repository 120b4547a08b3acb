"""Replaces SUB of a constant by ADD, which more kernels and rules support."""

import math

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Quantization, Value
from circle_rewrite.ops.fixed_point import rescale
from circle_rewrite.passes.shared.rounding import addition_shift
from circle_rewrite.passes.shared.values import one_scale
from circle_rewrite.rewrite import ANY, ANY_SCALE, Builder, Const, Pass, Var, require
from circle_rewrite.rewrite.operators import Sub

replace_sub_with_add = Pass("replace_sub_with_add", "x - c becomes x + (-c).")

_MOST_PAIRS_TO_TRY = 1 << 22

x, c = Var("x"), Const("c")


@replace_sub_with_add.rule(Sub(x, c, activation=ANY).node("sub"), quantized=ANY_SCALE)
def subtract_constant(b: Builder, sub: Node, x: Value, c: Array) -> Value:
    """x - c → x + (-c). Quantized, only if every possible input gives the same integer."""
    if x.quantization or sub.y.quantization:
        _require_same_rounding(sub, c)
        negated = _negated_quantized(b, sub.y, c)
    else:
        require(x.dtype in (DType.FLOAT32, DType.INT32, DType.INT64), f"it is {x.dtype}")
        fits = c.dtype.kind == "f" or np.iinfo(c.dtype).min not in c
        require(fits, "the negated constant would overflow")
        negated = b.constant(-c, x.dtype)
    return b.Add(x, negated, activation=sub.activation)


def _negated_quantized(b: Builder, value: Value, c: Array) -> Value:
    if value.dtype is DType.INT16:
        # Its zero point has to stay 0.
        require(-32768 not in c, "the negated constant would overflow")
        return b.constant(-c, value.dtype, value.quantization)
    # Mirroring the numbers and the zero point within the type's range always fits.
    own, limits = one_scale(value), np.iinfo(c.dtype)
    mirrored = Quantization.of(own.scale, limits.min + limits.max - own.zero_point)
    return b.constant(~c, value.dtype, mirrored)


def _require_same_rounding(sub: Node, c: Array) -> None:
    """Run both kernels' arithmetic on every input. They round negative halves differently."""
    dtype = sub.x.dtype
    quantizations = list(map(one_scale, (sub.x, sub.y, sub.output)))
    x_scale, c_scale, scale = scales = [each.scale for each in quantizations]
    x_zero, c_zero, zero = (each.zero_point for each in quantizations)
    has_own_kernel = dtype is DType.INT16 and all(map(_is_near_a_power_of_two, scales))
    require(not has_own_kernel, "power-of-two scales have their own kernel")

    shift, common = addition_shift(dtype), 2 * max(x_scale, c_scale)
    require(common < scale * 2**shift, "the result's scale is too small for ADD")
    limits = np.iinfo(dtype.numpy)
    xs = (np.arange(limits.min, limits.max + 1)[:, None] - x_zero) << shift
    distinct = np.flatnonzero(np.bincount(c.ravel().astype(np.int64) - limits.min)) + limits.min
    cs = (distinct - c_zero) << shift
    require(xs.size * cs.size <= _MOST_PAIRS_TO_TRY, "there are too many cases to prove it exact")

    def stored(total: Array) -> Array:
        steps = rescale(total, common / (scale * 2**shift))
        # The vectorized 8-bit ADD narrows to 16 bits, without saturating, before it clamps.
        is_safe = dtype is DType.INT16 or np.abs(steps).max(initial=0) < 2**15 - 256
        require(is_safe, "the result's scale is too small for ADD")
        return np.clip(steps + zero, limits.min, limits.max)

    difference = stored(rescale(xs, x_scale / common) - rescale(cs, c_scale / common))
    for once in (False, True):
        left = rescale(xs, x_scale / common, round_once=once)
        total = stored(left + rescale(-cs, c_scale / common, round_once=once))
        require(np.array_equal(total, difference), "ADD would round some inputs differently")


def _is_near_a_power_of_two(scale: float) -> bool:
    return abs(math.remainder(math.log2(scale), 1)) < 1e-3
