"""Storing float16, quantized and sparse weights the way that their users get them."""

import math

from circle_rewrite.ir import Value
from circle_rewrite.limits import MAX_FOLDED_BYTES
from circle_rewrite.ops import constant
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Weights, refuse, require, static_shape
from circle_rewrite.rewrite.operators import Densify, Dequantize

fold_densify = Pass(
    "fold_densify",
    "Sparse weights behind DENSIFY are stored dense.",
    default=False,
    grows_file=True,
)
fold_dequantize = Pass(
    "fold_dequantize",
    "Float16 and quantized weights behind DEQUANTIZE are stored as float32.",
    default=False,
    grows_file=True,
)


@fold_densify.rule(Densify(Weights("packed")), quantized=ANY_SCALE)
@fold_dequantize.rule(Dequantize(Weights("packed")), quantized=ANY_SCALE)
def unpack_constant(b: Builder) -> Value:
    """dequantize(c) or densify(c) → the unpacked constant"""
    result = b.result
    size = result.dtype.bytes_for(math.prod(static_shape(result)))
    require(size <= MAX_FOLDED_BYTES, f"it would take {size:,} bytes")
    if (numbers := constant(result)) is None:
        refuse("the constant is stored in a way that cannot be read")
    return Value.constant(numbers.astype(result.dtype.numpy, copy=False), result.quantization)
