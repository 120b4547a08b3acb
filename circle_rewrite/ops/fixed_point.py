"""The integer arithmetic of quantized kernels, for rules that must prove themselves bit-exact.

Numbers are int64 arrays that hold int32 values. "Q4" is a fraction with 4 integer bits.
"""

import math
from typing import Any

import numpy as np

from circle_rewrite.ir import Array
from circle_rewrite.ops.shapes import NotInferable

_ONE = 2**31 - 1
"""The nearest that Q0 comes to 1."""


class Overflow(NotInferable, OverflowError):
    """A rule that meets it is refused."""


def quantize_multiplier(real: Any) -> tuple[Array, Array]:
    """(multiplier, exponent) with real = multiplier * 2 ** (exponent - 31), for each number."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = (multiplier == 2**31).astype(np.int64)
    is_kept = exponent + carry >= -31
    return (multiplier >> carry) * is_kept, (exponent + carry) * is_kept


def rescale(numbers: Array, real: Any, *, round_once: bool = False) -> Array:
    """numbers * real. Reference kernels and CMSIS-NN round twice, and most vectorized ones once."""
    multiplier, exponent = quantize_multiplier(real)
    if round_once:
        return shift_right_half_up(numbers.astype(np.int64) * multiplier, 31 - exponent)
    return multiply(numbers, multiplier, exponent)


def multiply(numbers: Array, multiplier: Any, exponent: Any) -> Array:
    """MultiplyByQuantizedMultiplier. Raises Overflow where the kernels would wrap around."""
    if np.any(np.abs(numbers.astype(np.int64)) * 2.0**exponent > _ONE):
        raise Overflow("a product does not fit 32 bits")
    raised = numbers.astype(np.int64) << np.maximum(exponent, 0)
    return shift_right(high_product(raised, multiplier), np.maximum(-exponent, 0))


def high_product(a: Any, b: Any) -> Array:
    """SaturatingRoundingDoublingHighMul."""
    return np.asarray(np.minimum(shift_right_half_up(a * b, 31), _ONE))


def shift_right_half_up(numbers: Any, bits: Any) -> Array:
    return np.asarray((numbers + (1 << (bits - 1))) >> bits)


def shift_right(numbers: Array, bits: Any) -> Array:
    """RoundingDivideByPOT, which rounds halves away from zero."""
    return np.asarray(np.sign(numbers) * ((np.abs(numbers) + ((1 << bits) >> 1)) >> bits))


def shift_left(numbers: Array, bits: Any, width: int = 32) -> Array:
    """Saturating at `width` bits."""
    return np.asarray(np.clip(numbers << bits, -(2 ** (width - 1)), 2 ** (width - 1) - 1))


def logistic(x: Array) -> Array:
    """gemmlowp's logistic function, from Q4 to Q0."""
    upper = reciprocal_of_one_plus(exp_of_negative(-np.abs(x), 4))
    return np.select([x > 0, x < 0], [upper, _ONE - upper], 2**30)


def tanh(x: Array) -> Array:
    """gemmlowp's tanh, from Q4 to Q0."""
    twice_logistic = _two_over_one_plus(exp_of_negative(-np.abs(x), 5))
    return np.asarray(np.sign(x) * shift_left(twice_logistic - 2**29, 2))


def exp_of_negative(x: Array, integer_bits: int) -> Array:
    """exp(x) in Q0, for x <= 0: a series for x modulo 1/4, times a factor for each higher bit."""
    quarter = 1 << (29 - integer_bits)
    rest = (x & (quarter - 1)) - quarter
    d = (rest << integer_bits) + 2**28  # The distance from -1/8, in Q0.
    d2 = high_product(d, d)
    higher = high_product(shift_right(high_product(d2, d2), 2) + high_product(d2, d), _q0(1 / 3))
    centre = _q0(math.exp(-1 / 8))
    result = centre + high_product(d + shift_right(higher + d2, 1), centre)
    for bit in range(integer_bits + 2):
        product = high_product(result, _q0(math.exp(-(2**bit) / 4)))
        result = np.where((rest - x) & (quarter << bit), product, result)
    return np.where(x == 0, _ONE, result)


def reciprocal_of_one_plus(x: Array) -> Array:
    """1 / (1 + x), from Q0 to Q0."""
    return shift_left(_two_over_one_plus(x), 1)


def _two_over_one_plus(x: Array) -> Array:
    """From Q0 to Q2, by three steps of Newton's method."""
    half = (x + _ONE + 1) >> 1
    guess = _q0(12 / 17) + high_product(half, _q0(-8 / 17))
    for _ in range(3):
        guess = guess + shift_left(high_product(guess, 2**29 - high_product(half, guess)), 2)
    return guess


def _q0(real: float) -> int:
    return round(real * 2**31)
