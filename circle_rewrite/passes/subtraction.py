"""x - c as an addition, which more kernels and rules know."""

import math

import numpy as np

from circle_rewrite.ir import Array, DType, Node, Quantization, Value
from circle_rewrite.ops.fixed_point import rescale
from circle_rewrite.rewrite import ANY, ANY_SCALE, Builder, Const, Pass, Var, refuse, require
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
        require(
            c.dtype.kind == "f" or np.iinfo(c.dtype).min not in c, "the constant has no negative"
        )
        negated = b.constant(-c, x.dtype)
    return b.Add(x, negated, activation=sub.activation)


def _negated_quantized(b: Builder, value: Value, c: Array) -> Value:
    scale, zero_point = _parameters(value)
    if value.dtype is DType.INT16:
        require(-32768 not in c, "the constant has no negative")  # Its zero point has to stay 0.
        return b.constant(-c, value.dtype, value.quantization)
    # Mirroring the numbers and the zero point within the type's range always fits.
    mirrored_zero = -1 - zero_point if value.dtype is DType.INT8 else 255 - zero_point
    return b.constant(~c, value.dtype, Quantization.of(scale, mirrored_zero))


def _parameters(value: Value) -> tuple[float, int]:
    quantization = value.quantization
    if not (quantization and quantization.per_tensor and 0 < quantization.scale < math.inf):
        refuse(f"{value.name!r} does not have one scale")
    return quantization.scale, quantization.zero_point


def _require_same_rounding(sub: Node, c: Array) -> None:
    """Run both kernels' arithmetic on every input. They round negative halves differently."""
    dtype = sub.x.dtype
    require(dtype in (DType.INT8, DType.UINT8, DType.INT16), f"it is quantized {dtype}")
    (x_scale, x_zero), (c_scale, c_zero), (scale, zero) = map(
        _parameters, (sub.x, sub.y, sub.output)
    )
    is_power_of_two = all(
        abs(math.log2(s) - round(math.log2(s))) < 1e-3 for s in (x_scale, c_scale, scale)
    )
    require(
        not (dtype is DType.INT16 and is_power_of_two), "power-of-two scales have their own kernel"
    )

    shift, common = 15 if dtype is DType.INT16 else 20, 2 * max(x_scale, c_scale)
    require(common < scale * 2**shift, "the result's scale is too small for ADD")
    limits = np.iinfo(dtype.numpy)
    xs = (np.arange(limits.min, limits.max + 1)[:, None] - x_zero) << shift
    cs = (np.unique(c).astype(np.int64) - c_zero) << shift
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
