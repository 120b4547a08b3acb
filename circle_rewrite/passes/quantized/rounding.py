"""Passes that drop a rounding step, and with it any clipping that the step did."""

from circle_rewrite.ir import Value
from circle_rewrite.passes.custom.attributes import require_understood, tensorflow
from circle_rewrite.passes.quantized.steps import ROUNDING_NOISE, quantized_like
from circle_rewrite.rewrite import ANY, ANY_SCALE, Builder, Pass, Var
from circle_rewrite.rewrite.operators import Dequantize, FakeQuant, Quantize


def _dropping(name: str, summary: str) -> Pass:
    return Pass(name, summary, default=False, tolerance=ROUNDING_NOISE)


remove_redundant_quantize = _dropping(
    "remove_redundant_quantize", "A chain of QUANTIZE operators becomes the last one."
)
remove_quantdequant = _dropping("remove_quantdequant", "QUANTIZE followed by DEQUANTIZE goes.")
remove_qdq_for_mpo = _dropping(
    "remove_qdq_for_mpo", "Of two QUANTIZE/DEQUANTIZE pairs in a row, the first goes."
)
remove_fakequant = _dropping("remove_fakequant", "FAKE_QUANT goes.")

x = Var("x")


@remove_redundant_quantize.rule(Quantize((Quantize | Dequantize)(x).kept()), quantized=ANY_SCALE)
def quantize_once(b: Builder, x: Value) -> Value:
    """quantize(quantize(x)) or quantize(dequantize(x)) → quantize(x), or x if that is no change"""
    return quantized_like(b, x, b.result)


@remove_quantdequant.rule(Dequantize(Quantize(x).kept()), quantized=ANY_SCALE)
def stay_real(b: Builder, x: Value) -> Value:
    """dequantize(quantize(x)) → x, or dequantize(x) if x is quantized"""
    return quantized_like(b, x, b.result)


@remove_qdq_for_mpo.rule(
    Dequantize(Quantize(Dequantize(Quantize(x).kept()).kept()).named("last")), quantized=ANY_SCALE
)
def keep_last_pair(b: Builder, x: Value, last: Value) -> Value:
    """dequantize(quantize(dequantize(quantize(x)))) → dequantize(quantize(x)), at the last scale"""
    return b.Dequantize(quantized_like(b, x, last))


_tensorflows_fake_quant = tensorflow(
    "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"
)


@remove_fakequant.rule(FakeQuant(x, options=ANY) | _tensorflows_fake_quant(x, ...))
def skip_fake_quant(b: Builder, x: Value) -> Value:
    """fake_quant(x) → x"""
    require_understood(b, min=0.0, max=0.0, num_bits=8, narrow_range=False)
    return x
