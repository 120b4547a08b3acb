"""How far two runs are apart."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from circle_rewrite.ir import Array
from circle_rewrite.verification.runners import Tensors

FLOAT_TOLERANCE = 1e-4
_ENOUGH_FOR_A_RANGE = 16
_FEW_NUMBERS_SHARE = 0.25
_ROUNDING = 4 * float(np.finfo(np.float32).eps)

Runs = Sequence[Sequence[Tensors]]
"""Series of calls to one signature."""


class Difference(NamedTuple):
    error: float
    """The largest difference as a share of the output's range; infinite if they are unlike."""
    detail: str
    is_exact_type: bool = False

    def within(self, tolerance: float | None) -> bool:
        if tolerance is None:
            return self.error <= (0 if self.is_exact_type else FLOAT_TOLERANCE)
        return self.error <= tolerance


def difference(key: Any, expected: Runs, actual: Runs) -> Difference:
    """Compare one output over all calls."""
    pooled = _range([call[key] for series in expected for call in series])
    worst = Difference(0.0, "identical")
    for wanted, got in zip(expected, actual, strict=True):
        arrays = [call[key] for call in wanted]
        # Wide inputs must not widen what is accepted of ordinary ones. Integer steps do not scale.
        spread = _range(arrays) if arrays[0].dtype.kind in "fc" else pooled
        for a, call in zip(arrays, got, strict=True):
            worst = max(worst, _difference(a, call[key], spread or pooled))
    return worst


def gaps(key: Any, expected: Runs, actual: Runs) -> Array:
    """The absolute difference of every element of one output, whose shapes have to agree."""
    pairs = [
        pair for series in zip(expected, actual, strict=True) for pair in zip(*series, strict=True)
    ]
    with np.errstate(invalid="ignore"):
        each = [np.abs(_numbers(wanted[key]) - _numbers(got[key])).ravel() for wanted, got in pairs]
    return np.nan_to_num(np.concatenate(each), posinf=0)


def has_numbers(call: Tensors) -> bool:
    return any(a.dtype.kind not in "fc" or np.isfinite(a).any() for a in call.values())


def varies(key: Any, runs: Runs) -> bool:
    """Whether the output took different finite values on different inputs."""
    firsts = [series[0][key] for series in runs]
    arrays = [call[key] for series in runs for call in series]
    return any(a.shape == b.shape and _differ_in_numbers(a, b) for a in firsts for b in arrays)


def _differ_in_numbers(a: Array, b: Array) -> bool:
    is_number = np.isfinite(a) & np.isfinite(b) if a.dtype.kind in "fc" else True
    return bool(np.any((a != b) & is_number))


def _numbers(array: Array) -> Array:
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag]).astype(np.float64)
    return array.astype(np.float64)


def _range(arrays: list[Array]) -> float:
    if arrays[0].dtype.kind not in "fciub":
        return 0.0
    finite = [numbers[np.isfinite(numbers)] for numbers in map(_numbers, arrays)]
    if not (extremes := [bound for n in finite if n.size for bound in (n.min(), n.max())]):
        return 0.0
    low, high = float(min(extremes)), float(max(extremes))
    if arrays[0].dtype.kind not in "fc":
        return high - low
    # No float32 result can be held to less than its own last bits, and a few numbers that happen
    # to be close say less of an output's range than their size does.
    is_few = arrays[0].size < _ENOUGH_FOR_A_RANGE
    share = _FEW_NUMBERS_SHARE if is_few else _ROUNDING / FLOAT_TOLERANCE
    return max(high - low, max(-low, high) * share)


def _difference(expected: Array, actual: Array, spread: float) -> Difference:
    kind = expected.dtype.kind
    if expected.shape != actual.shape or (kind not in "SO" and expected.dtype != actual.dtype):
        was, now = (f"{array.dtype}{list(array.shape)}" for array in (expected, actual))
        return Difference(math.inf, f"is {now} instead of {was}")
    if np.array_equal(expected, actual, equal_nan=kind in "fc"):
        return Difference(0.0, "identical")
    if kind in "SO":
        return Difference(math.inf, "holds other text")
    a, b = _numbers(expected), _numbers(actual)
    finite = np.isfinite(a)
    same_elsewhere = np.array_equal(a[~finite], b[~finite], equal_nan=True)
    if not (same_elsewhere and np.isfinite(b[finite]).all()):
        return Difference(math.inf, "has NaN or infinity in other places")
    gap = float(np.abs(a[finite] - b[finite]).max())
    if kind in "iub":
        gap = max(gap, 1)  # Large 64-bit integers can differ and still be equal as floats.
        detail = f"differs by up to {gap:.0f} of a range of {spread:.0f}"
        return Difference(gap / max(spread, 1), detail, is_exact_type=True)
    error = gap / spread if spread else math.inf
    return Difference(error, f"differs by up to {gap:.3g}, which is {error:.2g} of its range")
