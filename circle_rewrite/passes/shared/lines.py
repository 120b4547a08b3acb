"""Finds the 1x1 depthwise filter whose integer arithmetic gives a wanted result for each input."""

from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array, DType, Padding, Quantization, Value
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.fixed_point import rescale
from circle_rewrite.passes.shared.channels import bias_for
from circle_rewrite.rewrite import static_shape

_WEIGHTS = (1, 2, *range(127, 79, -1))
"""A small one rounds as a kernel that only rescales does. Large ones give the bias fine steps."""
_SEARCH_STEPS = 80
_STEEPEST = 256.0


class Requantization(NamedTuple):
    """For each channel: stored result = rescale(weight * (stored input - zero point) + bias)."""

    weights: Array
    biases: Array
    scales: Array
    """Of the filter, as a file stores them."""

    def results(self, steps: Array, source: Quantization, result: Quantization) -> Array:
        """For inputs without their zero point, and before the result is clamped."""
        multipliers = source.scale * self.scales.astype(np.float64) / result.scale
        return rescale(steps * self.weights + self.biases, multipliers) + result.zero_point


def fit_lines(
    steps: Array, lows: Array, highs: Array, source: Quantization, result: Quantization
) -> Requantization | None:
    """One whose results keep to the bounds, which are [inputs, channels] and may be infinite."""
    lower, upper = lows - 0.5 - result.zero_point, highs + 0.5 - result.zero_point
    slopes, intercepts, room = _widest_lines(steps, lower, upper)
    if (room < -0.5).any():
        return None
    zeros = np.zeros(len(slopes), np.int64)
    found = Requantization(zeros, zeros, zeros.astype(np.float32))
    flattest = 2.0**-4 / np.ptp(steps)
    for weight, nudge in product(_WEIGHTS, (0, -1, 1)):
        multipliers = np.maximum(np.abs(slopes), flattest) / weight
        trial = Requantization(
            np.where(np.abs(slopes) < flattest, 0, np.sign(slopes) * weight).astype(np.int64),
            np.rint(intercepts / multipliers).astype(np.int64) + nudge,
            (multipliers * result.scale / source.scale).astype(np.float32),
        )
        with suppress(OverflowError):
            given = trial.results(steps, source, result)
            is_new = ((lows <= given) & (given <= highs)).all(0) & (found.scales == 0)
            found = Requantization(*map(np.where, [is_new] * len(found), trial, found))
        if found.scales.all():
            return found
    return None


def _widest_lines(steps: Array, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """The slope and intercept that keep farthest from both bounds, and how far apart those are."""

    def limits(slopes: Array) -> tuple[Array, Array]:
        lines = steps * slopes
        return (lower - lines).max(0).clip(-(2**16)), (upper - lines).min(0).clip(max=2**16)

    def room(slopes: Array) -> Array:  # It is concave, so thirds can be discarded.
        low, high = limits(slopes)
        return np.minimum(high - low, 1)

    left, right = (np.full(lower.shape[1], side * _STEEPEST) for side in (-1, 1))
    for _ in range(_SEARCH_STEPS):
        first, second = left + (right - left) / 3, right - (right - left) / 3
        gain = room(second) - room(first)
        left, right = np.where(gain >= 0, first, left), np.where(gain <= 0, second, right)
    low, high = limits(left)
    beside_a_bound = np.where(low > -(2**16), low + 0.5, high - 0.5)
    return left, np.where(high - low > 1, beside_a_bound, (low + high) / 2), high - low


def depthwise_of(
    b: Emitter,
    x: Value,
    lines: Requantization,
    result: Quantization,
    window: tuple[int, int] = (1, 1),
) -> Value:
    """Each tap of the window has the line's weight. One line serves all channels."""
    channels = static_shape(x)[3]
    weights = np.broadcast_to(lines.weights, (1, *window, channels))
    scales = Quantization.of(lines.scales, axis=3 if len(lines.scales) > 1 else 0)
    kernel = b.constant(weights, DType.INT8, scales)
    bias = bias_for(x, kernel, np.broadcast_to(lines.biases, channels))
    return b.DepthwiseConv2D(x, kernel, bias, padding=Padding.VALID, quantization=result)
