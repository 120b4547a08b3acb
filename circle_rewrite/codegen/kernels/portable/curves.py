"""The tables with which TFLite Micro computes functions on 16 bits."""

import math
from collections.abc import Callable

import numpy as np

from circle_rewrite.ir import Array

_ROUNDED_UP = [
    4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41,
    43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255,
]  # fmt: skip
"""The interpreter's logistic curve lies a step above the nearest number at these entries."""


def logistic_curve() -> Array:
    curve = np.rint(65536 / (1 + np.exp(-np.arange(256) / 24)))
    curve[_ROUNDED_UP] += 1
    return curve.astype(np.uint16)


def curve_steps(scale: float, exact_shifts: tuple[int, ...]) -> tuple[int, int]:
    """The factor and the bits that take an int16 to the curve's steps of 1/12288.

    A scale that is nearly 2 ** (shift - 12) for one of the shifts counts as just that.
    """
    exponent = math.log2(scale)
    if abs(exponent - round(exponent)) < 1e-3 and round(exponent) + 12 in exact_shifts:
        return 3 << (round(exponent) + 12), 0
    factor, bits = scale * 12288, 0
    while factor <= 32767 / 2 and bits <= 30:
        factor, bits = factor * 2, bits + 1
    return int(factor), bits


def interpolation_table(function: Callable[[Array], Array], low: float, high: float) -> Array:
    """513 entries in steps of 1/32768, each moved by half the error in the middle after it."""
    one = np.float32(1)
    span = np.float32(high - low) / np.float32(65535) * np.float32(65535)
    first, last = (span * np.float32(end / (high - low)) for end in (low, high))
    step, unit = (last - first) / 512, np.float32(2) / np.float32(65535)
    factor = 65536 / (unit * 32767 * one + unit * 32768)
    places = np.append(first + np.arange(512, dtype=np.float32) * step, last)
    values, middles = function(places) * factor, function(places[:-1] + step / 2) * factor
    samples = _rounded(values)
    errors = _rounded((values[1:] + samples[:-1]) / 2) - _rounded(middles)
    samples[:-1] -= _rounded(errors / 2)
    return samples.clip(-32768, 32767).astype(np.int16)


def _rounded(numbers: Array) -> Array:
    """Halves go away from zero."""
    wide = numbers.astype(np.float64)
    return np.trunc(wide + np.copysign(0.5, wide)).astype(np.float32)
