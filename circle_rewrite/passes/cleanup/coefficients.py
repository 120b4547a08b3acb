"""Combines two constants into one, unless float32 rounding would then change the result."""

import math
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array
from circle_rewrite.passes.shared.rounding import scales_exactly
from circle_rewrite.rewrite import refuse, require

_MOST_CANCELLATION = 256
"""Up to this ratio between two terms and their sum, float32 keeps the sum to 3e-5."""


def quotient_of(c: Array, d: Array) -> Array:
    require(c.dtype == np.float32, f"it is {c.dtype}")
    require_no_larger(c, d)
    with np.errstate(all="ignore"):
        return _in_range(c / d, c == 0)


def product_of(c: Array, d: Array) -> Array:
    require_no_larger(c, d)
    with np.errstate(all="ignore"):
        return _in_range(c * d, (c == 0) | (d == 0))


def _sum_of(c: Array, d: Array) -> Array:
    """c + d, where c is added first."""
    require_no_larger(c, d)
    with np.errstate(all="ignore"):
        total = np.asarray(c + d)
    if total.dtype.kind == "f":
        require(np.isfinite(total).all(), "a constant is not finite")
        # Models round with (x + big) - big, and keep log(1 - x) finite with (1 - x) + tiny.
        cancels = np.abs(c) > _MOST_CANCELLATION * np.maximum(np.abs(total), 1)
        require(not cancels.any(), "the constants cancel, so the rounding between them shows")
        # A few elements of d may be tiny by chance. For those it is enough that they survive.
        error = np.abs(total.astype(np.float64) - c - d)
        is_kept = error.max() <= 1e-5 * np.abs(d).max() and (error <= np.abs(d) / 16).all()
        require(is_kept, "the second constant would be lost in the first")
    return total


def require_no_larger(c: Array, d: Array) -> None:
    require(c.size and d.size and c.dtype == d.dtype, "a constant is empty or of another type")
    try:
        size = math.prod(np.broadcast_shapes(c.shape, d.shape))
    except ValueError:
        refuse("the constants do not broadcast")
    require(size <= max(c.size, d.size), "the constants vary along different axes")


def _in_range(numbers: Array, may_be_zero: Array) -> Array:
    if numbers.dtype.kind == "f":
        is_normal = np.isfinite(numbers) & (np.abs(numbers) >= np.finfo(numbers.dtype).tiny)
        fits = is_normal | (may_be_zero & (numbers == 0))
        require(fits.all(), "the new constant would be out of float32's range")
    return np.asarray(numbers)


class Affine(NamedTuple):
    """x * scale + shift in x's own type, where None is a term that is not there."""

    scale: Array | None = None
    shift: Array | None = None

    @property
    def roundings(self) -> int:
        return (not scales_exactly(self.scale)) + (self.shift is not None)

    def then(self, outer: "Affine") -> "Affine":
        scale, shift = self
        if outer.scale is not None:
            if shift is not None and shift.dtype.kind == "f" and not scales_exactly(outer.scale):
                # (pressure - 101325) * c is precise, and pressure * c - 101325 * c is not.
                offset = max(np.abs(each).max() for each in (product_of(shift, outer.scale), shift))
                require(
                    offset <= _MOST_CANCELLATION,
                    "subtracting a large offset after the scale would lose precision",
                )
            scale = outer.scale if scale is None else product_of(scale, outer.scale)
            shift = None if shift is None else product_of(shift, outer.scale)
        if outer.shift is not None:
            shift = outer.shift if shift is None else _sum_of(shift, outer.shift)
        return Affine(scale, shift)
