"""The integer arithmetic of quantized kernels, for rules that must prove themselves bit-exact."""

import math

import numpy as np

from circle_rewrite.ir import Array


def quantize_multiplier(real: float) -> tuple[int, int]:
    """(multiplier, exponent) with real = multiplier * 2 ** (exponent - 31)."""
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, exponent = multiplier // 2, exponent + 1
    return (multiplier, exponent) if exponent >= -31 else (0, 0)


def rescale(numbers: Array, real: float, *, round_once: bool = False) -> Array:
    """numbers * real, for 0 < real < 1. Reference kernels round twice, and vectorized ones once."""
    multiplier, exponent = quantize_multiplier(real)
    product = numbers.astype(np.int64) * multiplier
    if round_once:
        return (product + (1 << (30 - exponent))) >> (31 - exponent)
    high = (product + (1 << 30)) >> 31
    half = (1 << -exponent) >> 1
    return np.asarray(np.sign(high) * ((np.abs(high) + half) >> -exponent))
