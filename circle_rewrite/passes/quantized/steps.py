"""QUANTIZE as the rules of this package need it."""

import math

from circle_rewrite.ir import DType, Quantization, Value, same_quantization
from circle_rewrite.rewrite import Builder, refuse, require

ROUNDING_NOISE = 0.1
"""The share of an output's range by which dropped 8-bit rounding steps may move it. Their errors
add up over the layers of a deep model."""

_I8, _U8, _I16 = DType.INT8, DType.UINT8, DType.INT16
_ALL = (_I8, _U8, _I16)
_KERNELS = {DType.FLOAT32: _ALL, _I8: _ALL, _U8: _ALL, _I16: (_I8, _I16)}
"""What the kernel of QUANTIZE converts each type to."""


def one_scale(value: Value) -> Quantization:
    quantization = value.quantization
    if not (quantization and quantization.per_tensor and 0 < quantization.scale < math.inf):
        refuse(f"{value.name!r} does not have one scale")
    require(value.dtype in _ALL, f"{value.name!r} is {value.dtype}")
    return quantization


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
    is_supported = target.dtype in _KERNELS[x.dtype]
    require(is_supported, f"QUANTIZE does not convert {x.dtype} to {target.dtype}")
    return b.Quantize(x, dtype=target.dtype, quantization=one_scale(target))
