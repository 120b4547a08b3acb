"""Removes QUANTIZE and FAKE_QUANT steps, and so their rounding and clipping too."""

from circle_rewrite.ir import DType, Value, stored_alike
from circle_rewrite.passes.custom.attributes import require_known_attributes, tensorflow
from circle_rewrite.passes.shared.values import one_scale
from circle_rewrite.rewrite import ANY, ANY_SCALE, Builder, Pass, Var, require
from circle_rewrite.rewrite.operators import Dequantize, FakeQuant, Quantize

ROUNDING_NOISE = 0.1
"""The share of an output's range by which dropped 8-bit rounding steps may move it. Their errors
add up over the layers of a deep model."""


def _dropping(name: str, summary: str) -> Pass:
    return Pass(name, summary, tolerance=ROUNDING_NOISE)


remove_redundant_quantize = _dropping(
    "remove_redundant_quantize", "A chain of QUANTIZE operators becomes the last one."
)
remove_quantdequant = _dropping(
    "remove_quantdequant", "QUANTIZE followed by DEQUANTIZE is removed."
)
remove_qdq_for_mpo = _dropping(
    "remove_qdq_for_mpo", "Of two QUANTIZE/DEQUANTIZE pairs in a row, the first is removed."
)
remove_fakequant = _dropping("remove_fakequant", "FAKE_QUANT is removed.")

x = Var("x")


@remove_redundant_quantize.rule(Quantize((Quantize | Dequantize)(x).kept()), quantized=ANY_SCALE)
@remove_quantdequant.rule(Dequantize(Quantize(x).kept()), quantized=ANY_SCALE)
def convert_once(b: Builder, x: Value) -> Value:
    """Two QUANTIZE or DEQUANTIZE steps in a row → one straight to the last type, or none"""
    return quantized_like(b, x, b.result)


@remove_qdq_for_mpo.rule(
    Dequantize(Quantize(Dequantize(Quantize(x).kept()).kept()).named("last")), quantized=ANY_SCALE
)
def keep_last_pair(b: Builder, x: Value, last: Value) -> Value:
    """dequantize(quantize(dequantize(quantize(x)))) → dequantize(quantize(x)), at the last scale"""
    return b.Dequantize(quantized_like(b, x, last))


_custom_fake_quant = tensorflow(
    "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"
)


@remove_fakequant.rule(FakeQuant(x, options=ANY) | _custom_fake_quant(x, ...))
def skip_fake_quant(b: Builder, x: Value) -> Value:
    """fake_quant(x) → x"""
    require_known_attributes(b, min=0.0, max=0.0, num_bits=8, narrow_range=False)
    return x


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
