"""What the weights of a filter prove about its sums, and about their requantization."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from circle_rewrite.codegen.layers import Filter, Limits, Requantization
from circle_rewrite.codegen.lowering.scales import type_limits
from circle_rewrite.ir import Array, DType

INT32 = 2**31


@dataclass(frozen=True)
class Sums:
    """One entry for each channel, in int64. A sum is one of stored operands, without the bias."""

    least: Array
    greatest: Array
    bias: Array
    multipliers: Array
    left: Array
    right: Array
    """The shifts before and after the multiplication. One of them is 0."""
    zero_point: int
    limits: Limits
    rounds_once: bool
    """Halves go up, and the multipliers have 16 bits, as for sums that may have 64."""

    @staticmethod
    def between(
        least: Any, greatest: Any, bias: Any, scaling: Requantization, limits: Limits
    ) -> "Sums":
        columns = np.broadcast_arrays(least, greatest, bias, scaling.multipliers, scaling.shifts)
        least, greatest, bias, multipliers, shifts = (
            np.ravel(each).astype(np.int64) for each in columns
        )
        # A factor that is too small to be stored gives 0, and so does the least that can be.
        vanishes = (multipliers == 0) & (np.maximum(-least, greatest) < 2**30)
        multipliers, shifts = (
            np.where(vanishes, 2**30, multipliers),
            np.where(vanishes, -31, shifts),
        )
        bias = np.where(vanishes, 0, bias)
        if scaling.is_wide:
            multipliers = np.minimum(multipliers + 2**15 >> 16, 2**15 - 1) << 16
        left, right = np.maximum(shifts, 0), np.maximum(-shifts, 0)
        return Sums(
            least,
            greatest,
            bias,
            multipliers,
            left,
            right,
            scaling.zero_point,
            limits,
            scaling.is_wide,
        )

    @cached_property
    def magnitudes(self) -> Array:
        """The most that a sum with its bias can be from 0."""
        return np.maximum(-(self.least + self.bias), self.greatest + self.bias)

    @property
    def wraps(self) -> bool:
        return bool((self.magnitudes * 2.0**self.left >= INT32).any())

    @property
    def is_rectified(self) -> bool:
        """What is below the zero point is clamped, so it does not matter how that is rounded."""
        return self.limits[0] >= self.zero_point

    @property
    def fits_int16(self) -> bool:
        """Whether the results do, before they are clamped."""
        steps = self.magnitudes * 2.0 ** (self.left - self.right - 31) * self.multipliers
        return not self.wraps and bool((steps < 2**15 - 2).all())

    def thresholds(self, levels: Array) -> Array:
        """[channels, levels]: the least sum whose result reaches the level. Nothing may wrap."""
        steps, right = levels - self.zero_point, self.right[:, None]
        product = (steps << right) - ((1 << right) >> 1) + ((steps <= 0) & (right > 0))
        needed = (product.clip(-INT32, INT32) << 31) - 2**30
        return -(-needed // (self.multipliers << self.left)[:, None]) - self.bias[:, None]


def sums_of(layer: Filter) -> Sums | None:
    """None for floats, and where sums of 32 bits cannot stand for the interpreter's of 64."""
    scaling = layer.requantization
    if not scaling or (layer.output.tensor.dtype is DType.INT16 and scaling.zero_point):
        return None
    weights = layer.weights.reshape(len(layer.weights), -1)
    above = np.maximum(weights, 0).sum(axis=1, dtype=np.int64)
    below = above - weights.sum(axis=1, dtype=np.int64)
    low, high = type_limits(layer.input.tensor.dtype)
    least, greatest = low * above - high * below, high * above - low * below
    sums = Sums.between(least, greatest, layer.folded_bias, scaling, layer.limits)
    if sums.rounds_once and (sums.wraps or sums.right.min() < 2):
        return None
    return sums if sums.multipliers.all() else None


def as_words(*parts: Array) -> Array:
    """The bytes of each part's rows side by side, as rows of little-endian words.

    Parts of int64 hold one word in each element, and are wrapped to 32 bits.
    """
    rows = []
    for part in parts:
        stored = "<u4" if part.dtype == np.int64 else part.dtype.newbyteorder("<")
        rows.append(np.ascontiguousarray(part.astype(stored).reshape(len(part), -1)).view(np.uint8))
    return np.concatenate(rows, axis=1).view("<u4").astype(np.uint32)
