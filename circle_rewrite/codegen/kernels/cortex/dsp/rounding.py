"""The cheapest instructions that turn a layer's sums into exactly its results.

The interpreter rounds twice, and halves away from zero. For one channel that is a staircase of at
most 255 steps, and behind a RELU they lie along one line. So a single multiplication that rounds
down can have its steps at the very same sums, if its factor and offset are chosen for them. The
search for those is also the proof: it checks the sums on both sides of every step.
"""

from typing import NamedTuple

import numpy as np

from circle_rewrite.codegen.kernels.cortex.planning import final_entries
from circle_rewrite.codegen.kernels.cortex.sums import INT32, Sums
from circle_rewrite.codegen.kernels.interface import Call
from circle_rewrite.codegen.layers import Filter
from circle_rewrite.ir import Array

_MOST_SHIFT = 22
"""A result of 8 bits has room for so many bits of fraction, and some to spare."""
_TRIES = (32, 1024, 16384)
_FAR = 2**62 + 2**61


class Form(NamedTuple):
    """Which instructions `rounding.s.jinja` writes."""

    kind: str
    """line: multiply, and shift by `shift`. lines: the same with a shift for each channel.
    twice: round as the interpreter does. any: that also with factors of one half and more.
    once: round as it does for sums of 64 bits."""
    shift: int = 0
    """For a line. Otherwise, the bits by which the sums are scaled."""
    zero_point: int = 0
    bits: int = 8
    has_table: bool = False

    @property
    def words(self) -> int:
        return 4 if self.kind == "any" else 2

    @property
    def is_line(self) -> bool:
        return self.kind in ("line", "lines")


class Rounding(NamedTuple):
    form: Form
    scales: Array
    """For each channel, the bits by which the accumulator holds its sum shifted to the left."""
    starts: Array
    """What the accumulator holds besides."""
    words: Array
    """[channels, form.words]"""


def as_interpreter(sums: Sums, scale: int = 0) -> Rounding | None:
    """With the interpreter's own arithmetic. None where that could leave 32 bits."""
    if sums.rounds_once:
        words = np.stack([sums.multipliers, sums.right - 2], 1)
        return Rounding(Form("once"), np.zeros_like(sums.bias), sums.bias, words)
    is_near = sums.right <= 1
    if (sums.magnitudes * 2.0**sums.left)[is_near].max(initial=0) >= 2**29:
        return None
    if scale and sums.magnitudes.max() << scale >= INT32:
        return None
    columns = [2 * sums.multipliers - 2**32, np.maximum(sums.right - 1, 0)]
    if not sums.right.all():
        columns += [sums.left, (sums.right == 0).astype(np.int64)]
    form = Form("twice" if len(columns) == 2 else "any", scale, sums.zero_point)
    return Rounding(form, np.full_like(sums.bias, scale), sums.bias << scale, np.stack(columns, 1))


def along_lines(sums: Sums, least_scale: int, start_halves: Array | None = None) -> Rounding | None:
    """For int8 results, from sums that are scaled by `least_scale` to 8 bits. None if none fit.

    With `start_halves`, the lower half of each start is that number, scaled as the sum is.
    """
    if sums.wraps or not sums.is_rectified:
        return None
    stairs = _Stairs(sums)
    own = np.minimum(sums.right - sums.left + 7, _MOST_SHIFT)
    shared = int(own[stairs.is_live].min(initial=_MOST_SHIFT))
    if shared < 1:
        return None
    for form in (Form("line", shared), Form("lines")):
        shifts = np.where(
            stairs.is_live, shared if form.shift else own, shared if form.shift else 16
        )
        scales = (1 + shifts - sums.right + sums.left).clip(least_scale, 8)
        firsts = np.zeros_like(scales) if start_halves is None else (start_halves << scales) % 2**16
        if found := stairs.fit(scales, shifts, firsts, 1 if start_halves is None else 2**16, form):
            return found
    return None


def with_results(rounding: Rounding, layer: Filter) -> Rounding:
    """For the layer's type of results. A table also sees to limits that are not the type's."""
    has_table = final_entries(layer, layer.limits) is not None
    form = rounding.form._replace(bits=layer.output.tensor.dtype.bits, has_table=has_table)
    return rounding._replace(form=form)


def table_arguments(layer: Filter, call: Call) -> list[str]:
    entries = final_entries(layer, layer.limits)
    return [] if entries is None else [f"{call.array('table', entries)} + 128"]


class _Stairs:
    def __init__(self, sums: Sums) -> None:
        self._sums = sums
        self._levels = np.arange(int(sums.limits[0]) + 1, int(sums.limits[1]) + 1)
        thresholds = sums.thresholds(self._levels)
        least, greatest = sums.least[:, None], sums.greatest[:, None]
        self._is_reached, self._is_missed = thresholds <= greatest, thresholds > least
        self._above, self._below = (
            thresholds.clip(least, greatest),
            (thresholds - 1).clip(least, greatest),
        )
        self.is_live = (self._is_reached & self._is_missed).any(axis=1)
        """The other channels always have the same result."""

    def fit(
        self, scales: Array, shifts: Array, firsts: Array, stride: int, form: Form
    ) -> Rounding | None:
        """A result is (((sum << scale) + start) * multiplier + (offset << 32)) >> (32 + shift)."""
        sums, live = self._sums, self.is_live
        if (np.maximum(-sums.least, sums.greatest) << scales)[live].max(initial=0) >= INT32:
            return None
        exponents = 1 + shifts - scales - sums.right + sums.left
        nearest = (
            np.round(sums.multipliers * 2.0 ** np.minimum(exponents, 0)).astype(np.int64) * live
        )
        multipliers, (lows, highs) = (
            nearest.copy(),
            self._window(slice(None), nearest, scales, shifts),
        )
        for change in (1, -1, 2, -2):
            failed = np.flatnonzero(lows > highs)
            multipliers[failed] = (nearest[failed] + change).clip(0, INT32 - 1)
            lows[failed], highs[failed] = self._window(failed, multipliers, scales, shifts)
        if (lows > highs).any():
            return None

        # Offsets are too coarse to hit the window. Each other start moves it against them.
        starts, offsets = np.zeros((2, len(lows)), np.int64)
        open_ = np.arange(len(lows))
        for count in _TRIES:
            tried = firsts[open_, None] + stride * np.arange(count)
            moved = tried * multipliers[open_, None]
            needed = -((moved - lows[open_, None]) >> 32)
            if form.kind == "lines":  # A shift by a register reads its lowest byte only.
                needed += (shifts[open_, None] - needed) % 256
            hits = needed <= (highs[open_, None] - moved) >> 32
            best = np.arange(len(open_)), hits.argmax(axis=1)
            starts[open_], offsets[open_] = tried[best], needed[best]
            open_ = open_[~hits[best]]
        ends = ((np.stack([sums.least, sums.greatest]) << scales) + starts) * live
        finals = (ends * multipliers >> 32) + offsets
        if len(open_) or max(np.abs(each).max() for each in (ends, offsets, finals)) >= INT32:
            return None
        return Rounding(form, scales, starts, np.stack([multipliers, offsets], 1))

    def _window(
        self, chosen: slice | Array, multipliers: Array, scales: Array, shifts: Array
    ) -> tuple[Array, Array]:
        """The least and the greatest number that can be added to the product."""
        slopes, step = (multipliers << scales)[chosen, None], 1 << 32 + shifts[chosen]
        heights = self._levels * step[:, None]
        lows = (heights - self._above[chosen] * slopes).max(
            1, where=self._is_reached[chosen], initial=-_FAR
        )
        highs = (heights - 1 - self._below[chosen] * slopes).min(
            1, where=self._is_missed[chosen], initial=_FAR
        )
        # A channel that stays at a limit has a bound on one side only.
        highs = np.where(highs == _FAR, np.where(lows == -_FAR, 0, lows) + step - 1, highs)
        return np.where(lows == -_FAR, highs - step + 1, lows), highs
