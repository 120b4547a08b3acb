"""QUANTIZE as the rules of this package need it."""

from circle_rewrite.ir import DType, Value, same_quantization
from circle_rewrite.passes.shared.values import one_scale
from circle_rewrite.rewrite import Builder, require

ROUNDING_NOISE = 0.1
"""The share of an output's range by which dropped 8-bit rounding steps may move it. Their errors
add up over the layers of a deep model."""


def stored_alike(a: Value, b: Value) -> bool:
    return a.dtype is b.dtype and same_quantization(a.quantization, b.quantization)


def quantized_like(b: Builder, x: Value, target: Value) -> Value:
    """`x` with the type and the quantization of `target`, in at most one step."""
    if stored_alike(x, target):
        return x
    if x.dtype is not DType.FLOAT32:
        one_scale(x)
    if target.dtype is DType.FLOAT32:
        return b.Dequantize(x)
    is_supported = (x.dtype, target.dtype) != (DType.INT16, DType.UINT8)
    require(is_supported, f"QUANTIZE does not convert {x.dtype} to {target.dtype}")
    return b.Quantize(x, dtype=target.dtype, quantization=one_scale(target))
