"""How pixels become the numbers that a model takes. Options import this, so it stays light."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.ir import Array

WHITE = 255


@dataclass(frozen=True)
class PixelScaling:
    """Black and white become `pixel_range`, 0 to 255 without one. Then comes (x - mean) / std."""

    pixel_range: Sequence[float] = ()
    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    camera: Sequence[int] = ()
    """Set if the model takes raw frames of this height, width and channels, and scales them."""

    def __bool__(self) -> bool:
        return bool(len(self.pixel_range) or len(self.mean) or len(self.std))

    def check(self) -> None:
        ends, mean, std = self.pixel_range, self.mean, self.std
        if len(ends) and (len(ends) != 2 or len(set(ends)) != 2):
            raise UsageError("pixel_range has to be two numbers, such as 0,255 or -1,1")
        if not all(map(math.isfinite, (*ends, *mean, *std))):
            raise UsageError("pixel_range, mean and std have to be finite")
        if min(std, default=1) <= 0:
            raise UsageError("std has to be above 0")
        if len({len(mean), len(std)} - {0, 1}) > 1:
            raise UsageError("mean and std need one number each, or one for each channel")
        if not len(ends) and max(std, default=1) < 1 and max(mean, default=0) <= 1:
            raise UsageError(
                "this mean and std are for pixels from 0 to 1: add --pixel-range 0,1, "
                "or give them for pixels from 0 to 255"
            )

    @property
    def channels(self) -> int:
        return max(len(self.mean), len(self.std), 1)

    def ends(self) -> tuple[Array, Array]:
        """The numbers for black and for white: one each, or one for each channel."""
        mean = np.asarray(self.mean if len(self.mean) else [0], float)
        std = np.asarray(self.std if len(self.std) else [1], float)
        black, white = self.pixel_range if len(self.pixel_range) else (0, WHITE)
        return (black - mean) / std, (white - mean) / std

    def applied(self, pixels: Array, white: int = WHITE) -> Array:
        """Channels are the last axis."""
        low, high = self.ends()
        return np.asarray(pixels / white * (high - low) + low, np.float32).reshape(pixels.shape)
