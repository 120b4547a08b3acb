"""Replaces a decomposed quantized PReLU, which rounds several times, by one PRELU."""

import numpy as np

from circle_rewrite.ir import DType, Node, Value
from circle_rewrite.passes.quantized.drop_rounding import ROUNDING_NOISE
from circle_rewrite.passes.recognize.prelu import PRELU_PATTERN, portable_slope, prelu_slope
from circle_rewrite.passes.shared.values import one_scale, real_numbers_of
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, require
from circle_rewrite.rewrite.real_numbers import covering

fuse_quantized_prelu = Pass(
    "fuse_quantized_prelu",
    "A quantized, decomposed PReLU becomes PRELU or LEAKY_RELU, and is rounded only once.",
    tolerance=ROUNDING_NOISE,
)


@fuse_quantized_prelu.rule(PRELU_PATTERN, quantized=ANY_SCALE)
def quantized_prelu(b: Builder, x: Value, combine: Node, times: int) -> Value:
    """relu(x) ± c * n → leaky_relu(x) for one slope, or prelu(x) for several, as in fuse_prelu"""
    for value in (x, b.result):
        is_symmetric = not one_scale(value).zero_point
        require(value.dtype is not DType.INT16 or is_symmetric, "its zero point is not 0")
    factor = b.match.bindings.get("factor")
    slope = prelu_slope(
        combine, times, real_numbers_of(b.value("c")), factor and real_numbers_of(factor)
    )
    require(slope.size and np.isfinite(slope).all(), "the slope is not finite")
    if (slope == slope.flat[0]).all():
        return b.LeakyRelu(x, alpha=float(slope.flat[0]))
    slope = portable_slope(x, slope)
    quantization = covering(float(slope.min()), float(slope.max()), x.dtype)
    return b.PRelu(x, b.constant(quantization.quantize(slope, x.dtype), x.dtype, quantization))
