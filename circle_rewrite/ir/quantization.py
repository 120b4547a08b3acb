"""How stored integers stand for real numbers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from circle_rewrite.ir.dtypes import Array, DType

if TYPE_CHECKING:
    from circle_rewrite.ir.value import Value


@dataclass(eq=False, repr=False)
class Scheme:
    """A quantization scheme other than scale and zero point, such as blockwise."""

    table: str
    fields: dict[str, Any]
    """The table's fields, with values in place of tensor indices."""
    tensors: tuple[Value, ...] = ()


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), with one pair for the tensor or one along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0
    scheme: Scheme | None = None
    minimum: tuple[float, ...] | None = field(default=None, compare=False)
    maximum: tuple[float, ...] | None = field(default=None, compare=False)

    @staticmethod
    def of(scale: Any, zero_point: Any = 0, axis: int = 0) -> Quantization:
        """From numbers or arrays. Scales are rounded to float32, as a file stores them."""
        scales = np.asarray(scale, np.float32).ravel()
        zero_points = np.broadcast_to(np.asarray(zero_point, np.int64).ravel(), scales.shape)
        return Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)

    @property
    def per_tensor(self) -> bool:
        return len(self.scales) == 1 and len(self.zero_points) <= 1 and self.scheme is None

    @property
    def scale(self) -> float:
        (scale,) = self.scales
        return scale

    @property
    def zero_point(self) -> int:
        (zero_point,) = self.zero_points or (0,)
        return zero_point

    def along(self, axis: int) -> Quantization:
        return self if self.per_tensor else replace(self, axis=axis)

    def of_channels(self, channels: Array | slice) -> Quantization:
        """For these positions along its axis."""
        if self.per_tensor:
            return self
        zero_points = np.broadcast_to(self.zero_points or 0, len(self.scales))
        return Quantization.of(np.array(self.scales)[channels], zero_points[channels], self.axis)

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether `dequantize` can decode a tensor of this shape."""
        count = len(self.scales)
        if self.scheme or len(self.zero_points) not in {0, 1, count}:
            return False
        return count == 1 or (0 <= self.axis < len(shape) and shape[self.axis] == count)

    def dequantize(self, stored: Array) -> Array:
        scales, zero_points = self._parameters(stored.ndim)
        return np.asarray((stored.astype(np.int64) - zero_points) * scales, np.float32)

    def quantize(self, real: Array, dtype: DType) -> Array:
        """Round half away from zero and saturate, as the reference kernel does."""
        scales, zero_points = self._parameters(np.ndim(real))
        with np.errstate(over="ignore"):
            steps = (np.asarray(real, np.float32) / scales.astype(np.float32)).astype(np.float64)
        rounded = np.trunc(steps + np.copysign(0.5, steps)) + zero_points
        return np.asarray(np.clip(np.nan_to_num(rounded), *dtype.limits), dtype.numpy)

    def _parameters(self, rank: int) -> tuple[Array, Array]:
        shape = [] if self.per_tensor else [-1] + [1] * (rank - self.axis - 1)
        return np.reshape(self.scales, shape), np.reshape(self.zero_points or (0,), shape)


def same_quantization(a: Quantization | None, b: Quantization | None) -> bool:
    """Whether equal stored integers mean equal real numbers. A single scale has no axis."""
    if a and b and a.per_tensor and b.per_tensor:
        return a.scales == b.scales and a.zero_points == b.zero_points
    return a == b
