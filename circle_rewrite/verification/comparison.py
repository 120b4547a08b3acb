"""How far two runs are apart."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from circle_rewrite.ir import Array
from circle_rewrite.runtime import Tensors

FLOAT_TOLERANCE = 1e-4
_LOCAL_TOLERANCE = 1e-3
_ENOUGH_FOR_A_RANGE = 16
_FEW_NUMBERS_SHARE = 0.25
_HUGE = 1e30
_ROUNDING = 4 * float(np.finfo(np.float32).eps)

Runs = Sequence[Sequence[Tensors]]
"""Series of calls to one signature."""


class Difference(NamedTuple):
    error: float
    """The largest difference as a share of the output's range; infinite if they are unlike."""
    detail: str
    is_exact_type: bool = False
    local_error: float = 0
    """The largest difference as a share of an element's own scale."""

    def within(self, tolerance: float | None) -> bool:
        if tolerance is None:
            is_close = self.error <= FLOAT_TOLERANCE and self.local_error <= _LOCAL_TOLERANCE
            return self.error == 0 if self.is_exact_type else is_close
        return self.error <= tolerance


def difference(key: Any, expected: Runs, actual: Runs) -> Difference:
    """Compare one output over all calls."""
    found = differences_by_series(key, expected, actual)
    return max(found, key=lambda each: (not each.within(None), each.error))


def differences_by_series(key: Any, expected: Runs, actual: Runs) -> list[Difference]:
    pooled, found = _range([call[key] for series in expected for call in series]), []
    for wanted, got in zip(expected, actual, strict=True):
        arrays, others = ([call[key] for call in series] for series in (wanted, got))
        # Wide inputs must not widen what is accepted of ordinary ones. Integer steps do not scale.
        spread = _range(arrays) if arrays[0].dtype.kind in "fc" else pooled
        worst = max(
            _difference(a, b, spread or pooled) for a, b in zip(arrays, others, strict=True)
        )
        if (
            0 < worst.error <= FLOAT_TOLERANCE
            and (local := _local_error(arrays, others)) > _LOCAL_TOLERANCE
        ):
            detail = f"differs by {local:.2g} of an element's own scale"
            worst = worst._replace(detail=detail, local_error=local)
        found.append(worst)
    return found


def _local_error(expected: list[Array], actual: list[Array]) -> float:
    """One huge element, such as a masked logit, must not set the tolerance for the others.

    An element's scale is the largest of its own size, how much the typical element varies from
    call to call, and how much its row or channel does.
    """
    if expected[0].dtype.kind != "f" or len({array.shape for array in expected}) > 1:
        return 0
    wanted, got = (np.nan_to_num(np.stack(each), posinf=0, neginf=0) for each in (expected, actual))
    variation = np.ptp(wanted, axis=0)
    if not variation.any():
        return 0
    along = variation.max()
    for axis in range(variation.ndim):
        others = tuple(other for other in range(variation.ndim) if other != axis)
        along = np.minimum(along, variation.max(axis=others, keepdims=True))
    floor = np.maximum(along, np.median(np.ravel(variation)[np.ravel(variation) > 0]))
    return float((np.abs(wanted - got) / np.maximum(np.abs(wanted).max(axis=0), floor)).max())


def where_defined(expected: Sequence[Tensors], actual: Sequence[Tensors]) -> list[Tensors]:
    """The actual outputs, but those of the original in each call where it overflowed."""
    return [
        wanted if any(map(_has_overflowed, wanted.values())) else got
        for wanted, got in zip(expected, actual, strict=True)
    ]


def _has_overflowed(array: Array) -> bool:
    """Kernels with a fused activation clamp an infinity to the largest float."""
    return array.dtype.kind == "f" and not (np.abs(array.astype(np.float64)) < _HUGE).all()


def gaps(key: Any, expected: Runs, actual: Runs) -> Array:
    """The absolute difference of every element of one output, whose shapes have to agree."""
    pairs = [
        pair for series in zip(expected, actual, strict=True) for pair in zip(*series, strict=True)
    ]
    with np.errstate(invalid="ignore"):
        each = [np.abs(_numbers(wanted[key]) - _numbers(got[key])).ravel() for wanted, got in pairs]
    return np.nan_to_num(np.concatenate(each), posinf=0).clip(max=_HUGE)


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
    # Whether an output may be narrowed to int32 is a question of the interface.
    is_alike = kind in "SO" or actual.dtype == expected.dtype
    is_alike |= (expected.dtype.name, actual.dtype.name) == ("int64", "int32")
    if expected.shape != actual.shape or not is_alike:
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
