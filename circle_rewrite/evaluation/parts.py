"""Finds the parts of an output that have unlike ranges, such as boxes and scores."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array

_GAP, _SPREAD = 4, 8
"""A part's peak is so far below the next larger one, and so far below the largest of that part."""
_WIDE_GAP, _FEWEST_NUMBERS = 100, 4
_MOST_RUNS, _FEW_COLUMNS = 4, 16
"""Parts are a few runs of neighbours, or else columns of a short row."""


class Part(NamedTuple):
    axis: int
    members: Array
    """A truth value for each position along the axis."""

    def of(self, array: Array) -> Array:
        return np.compress(self.members, array, self.axis)

    def __str__(self) -> str:
        """As a NumPy subscript, such as [:, 4:]."""
        places = np.flatnonzero(self.members).tolist()
        start, stop = places[0], places[-1] + 1
        run = f"{start or ''}:{stop if stop < len(self.members) else ''}"
        return f"[{':, ' * self.axis}{run if stop - start == len(places) else places}]"


def unlike_parts(samples: Sequence[Array]) -> list[Part]:
    """None if one scale suits all of the output. Scores from 0 to 1 share a unit, however small."""
    if len({each.shape for each in samples}) != 1 or samples[0].dtype.kind != "f":
        return []
    numbers = np.nan_to_num(np.stack(samples), posinf=0, neginf=0)
    if not numbers.size or 0 <= numbers.min() <= numbers.max() <= 1:
        return []
    candidates = (_along(numbers, axis) for axis in range(samples[0].ndim))
    widest = max(candidates, key=lambda each: each[0], default=(0, []))[1]
    return _around_offsets(numbers) or widest


def _around_offsets(numbers: Array) -> list[Part]:
    """Each element of a short row, if they lie far further apart than any of them moves.

    Such distances, as between a latitude and a longitude, would count as signal.
    """
    shape, rows = numbers.shape[1:], numbers.reshape(len(numbers), -1).astype(float)
    is_short_row = 1 < rows.shape[1] == max(shape, default=1) <= _FEW_COLUMNS
    if not is_short_row or len(rows) < _FEWEST_NUMBERS:
        return []
    if not 0 < _WIDE_GAP * rows.std(0).max() < rows.std():
        return []
    return [Part(int(np.argmax(shape)), each) for each in np.eye(rows.shape[1], dtype=bool)]


def _along(numbers: Array, axis: int) -> tuple[float, list[Part]]:
    """The widest gap between the parts along this axis, and those parts."""
    columns = np.moveaxis(numbers, axis + 1, 0).reshape(numbers.shape[axis + 1], -1)
    peaks, deviations = np.abs(columns).max(1), columns.std(1)
    # A channel that a RELU nearly always silences is no quantity of its own.
    live = np.flatnonzero((columns != 0).mean(1) > 0.5)
    if len(live) < 2 or columns.shape[1] < _FEWEST_NUMBERS:
        return 0, []
    levels = np.sort(peaks[live])[::-1]
    top, bounds, widest = levels[0], [], 0.0
    for above, level in pairwise(levels):
        if above < _GAP * level or top < _SPREAD * level:
            continue
        # A logit that lies near zero in these samples varies as much as the others.
        large, small = (np.median(deviations[side]) for side in (peaks > level, peaks <= level))
        if large >= _GAP * small or above >= _WIDE_GAP * level:
            top, widest = level, max(widest, above / level)
            bounds.append(level)
    groups = (peaks[:, None] <= bounds).sum(1)
    silent = np.setdiff1d(np.flatnonzero(groups), live)
    groups[silent] = groups[live[np.maximum(np.searchsorted(live, silent) - 1, 0)]]
    runs = 1 + np.count_nonzero(np.diff(groups))
    if not bounds or (runs > _MOST_RUNS and len(peaks) > _FEW_COLUMNS):
        return 0, []
    return widest, [Part(axis, groups == group) for group in dict.fromkeys(groups.tolist())]
