"""Folds DEQUANTIZE and DENSIFY of a constant, which makes the stored weights larger."""

from circle_rewrite.ir import Value
from circle_rewrite.passes.shared.values import byte_count, numbers_of
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Weights, require
from circle_rewrite.rewrite.operators import Densify, Dequantize
from circle_rewrite.support.limits import MAX_FOLDED_BYTES

fold_densify = Pass(
    "fold_densify", "Sparse weights before DENSIFY are stored dense.", grows_file=True
)
fold_dequantize = Pass(
    "fold_dequantize",
    "Float16 and quantized weights before DEQUANTIZE are stored as float32.",
    grows_file=True,
)


@fold_densify.rule(Densify(Weights("packed")), quantized=ANY_SCALE)
@fold_dequantize.rule(Dequantize(Weights("packed")), quantized=ANY_SCALE)
def unpack_constant(b: Builder) -> Value:
    """dequantize(c) or densify(c) → the unpacked constant"""
    result = b.result
    size = byte_count(result)
    require(size <= MAX_FOLDED_BYTES, f"it would take {size:,} bytes")
    numbers = numbers_of(result).astype(result.dtype.numpy, copy=False)
    return Value.constant(numbers, result.quantization)
