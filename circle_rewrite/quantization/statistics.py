"""What calibration learns of a tensor, in memory that does not grow with the samples."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.ir import Array, Node, Padding
from circle_rewrite.ops.spatial import same_padding, spans

_DROPPED_BITS = 19
"""Bins go by a float's sign, exponent and next four bits, so they need no range beforehand."""
_BINS = 1 << (32 - _DROPPED_BITS)
_FEWEST_EXTREMES, _MOST_EXTREMES, _SAMPLES_FOR_A_TAIL = 7, 32, 96
TAIL_REACH = 6
"""How far other samples go beyond those seen, in units of the mean excess of one that does."""
_MOST_WINDOWS = 768
"""From each sample."""
_LONGEST_WINDOW = 1300
"""The covariance of a longer one would take more memory than its rounding gains."""


class Observer(Protocol):
    def add(self, numbers: Array) -> None: ...


class Tails(NamedTuple):
    """How far a new sample that passes the most extreme one does so on average."""

    down: float
    up: float
    towards_zero: float


class Histogram:
    def __init__(self, channels: int = 1, bounds: tuple[float, float] = (-np.inf, np.inf)) -> None:
        """Each of the `channels` on the last axis has tails of its own. None passes `bounds`."""
        self.counts = np.zeros(_BINS, np.int64)
        self.low = self.high = 0.0
        self.samples, self._channels, self._bounds = 0, channels, bounds
        self._reaches: list[Array] = []
        """Of each sample: how far each channel reaches down, up, and towards zero."""

    def add(self, numbers: Array) -> None:
        bits = np.ascontiguousarray(numbers, np.float32).ravel().view(np.uint32)
        self.counts += np.bincount(bits >> _DROPPED_BITS, minlength=_BINS)
        # The shapes that a file states need not hold inside a loop.
        rows = numbers.reshape(-1, self._channels if numbers.size % self._channels == 0 else 1)
        lows, highs = rows.min(0, initial=np.inf), rows.max(0, initial=-np.inf)
        self.low, self.high = float(lows.min(initial=self.low)), float(highs.max(initial=self.high))
        reaches = -lows, highs, -np.abs(rows).min(0, initial=np.inf)
        self._reaches.append(np.broadcast_to(reaches, (3, self._channels)))
        if len(self._reaches) > 4 * _MOST_EXTREMES:
            self._reaches = list(self._extremes())
        self.samples += 1

    @property
    def size(self) -> float:
        """Of the tensor, in an average sample."""
        return int(self.counts.sum()) / max(self.samples, 1)

    def bins(self) -> tuple[Array, Array]:
        """The middle of each bin that is in use, and its share of the numbers."""
        used = np.flatnonzero(self.counts).astype(np.uint32)
        middles = (used << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).view(np.float32)
        return middles.clip(self.low, self.high).astype(float), self.counts[
            used
        ] / self.counts.sum()

    def _extremes(self) -> Array:
        reaches = np.reshape(self._reaches, (-1, 3, self._channels)).astype(float)
        return np.sort(reaches, axis=0)[-_MOST_EXTREMES:]

    @property
    def nearest_to_zero(self) -> float:
        return -float(self._extremes()[:, 2].max(initial=-np.inf))

    def tails(self) -> Tails:
        """This takes the tails as exponential, and measures them on the most extreme samples.

        Equalized channels all end at one number on these very samples. The tensor as a whole then
        seems to be bounded, and only each channel alone shows how far other samples will go.
        """
        extremes = self._extremes()[-max(self.samples // 4, _FEWEST_EXTREMES) :]
        if len(extremes) < 2:
            return Tails(0, 0, 0)
        with np.errstate(invalid="ignore"):
            ends = np.array([-self.low, self.high, -self.nearest_to_zero])
            excesses, gaps = (extremes[1:] - extremes[0]).mean(0), ends[:, None] - extremes[-1]
            tails = ((extremes[-2] < extremes[-1]) * excesses - gaps / TAIL_REACH).max(1)
            # An end that two samples share is a bound, as white is for pixels.
            tails *= (extremes[-2] < ends[:, None]).all(1)
            # The extremes of a few samples lie in the bulk, which is far wider than the tail.
            tails[:2] *= min(math.sqrt(self.samples / _SAMPLES_FOR_A_TAIL), 1)
            room = np.array([-self._bounds[0], self._bounds[1], np.inf]) - ends
            return Tails(*np.nan_to_num(np.minimum(tails, room / TAIL_REACH)).clip(0).tolist())

    def magnitude(self, share: float) -> float:
        """That which this share of the numbers stays below."""
        middles, shares = self.bins()
        order = np.argsort(np.abs(middles))
        return float(np.interp(share, np.cumsum(shares[order]), np.abs(middles[order])))

    def variance(self) -> float:
        middles, shares = self.bins()
        return float(shares @ (middles - shares @ middles) ** 2)


class RowPeaks:
    """Of the rows along the last axis: the lowest of their peaks, and the highest runner-up."""

    def __init__(self) -> None:
        self.lowest, self.runner_up = math.inf, -math.inf

    def add(self, numbers: Array) -> None:
        tops = np.sort(numbers)[..., -2:]
        self.lowest = tops[..., -1].min(initial=self.lowest)
        self.runner_up = tops[..., 0].max(initial=self.runner_up)


class Channels:
    """Along the last axis."""

    def __init__(self, count: int) -> None:
        self.lows, self.highs = np.full(count, np.inf), np.full(count, -np.inf)
        self.squares, self.samples = np.zeros(count), 0

    def add(self, numbers: Array) -> None:
        rows = numbers.reshape(-1, len(self.squares))
        self.lows = np.minimum(self.lows, rows.min(0, initial=np.inf))
        self.highs = np.maximum(self.highs, rows.max(0, initial=-np.inf))
        self.squares += np.einsum("ij,ij->j", rows, rows) / max(len(rows), 1)
        self.samples += 1

    @property
    def peaks(self) -> Array:
        return np.maximum(np.maximum(-self.lows, self.highs), 0)

    def spans(self) -> Array:
        return self.highs - self.lows

    def span(self) -> float:
        """What one scale for all channels has to cover."""
        return float(self.highs.max(initial=0) - self.lows.min(initial=0))


class Windows:
    """The mean and covariance of what a layer's filters meet, for each group of its channels."""

    def __init__(self, layer: Node | int) -> None:
        """A number stands for a dense layer of that depth."""
        self._shape: tuple[int, ...] = (layer,) if isinstance(layer, int) else sizes(layer.filter)
        self._spans: tuple[int, ...] = ()
        if isinstance(layer, Node) and len(self._shape) == 4:
            self._spans, self._options = tuple(spans(layer)), dict(layer.options)
            self._is_depthwise = layer.op.depthwise
        self._count, self._sums, self._squares = 0, np.zeros(()), np.zeros(())
        self._products: Array = np.zeros((), np.float32)
        self._origin: Array | None = None

    def add(self, numbers: Array) -> None:
        windows = self._windows(numbers, np.random.default_rng(self._count))
        if self._origin is None:  # Near the mean, float32 keeps the small variances too.
            self._origin = windows.mean(1, keepdims=True)
        windows = windows - self._origin
        self._count += windows.shape[1]
        self._sums = self._sums + windows.sum(1, np.float64)
        self._squares = self._squares + np.einsum("gwi,gwi->gi", windows, windows)
        if windows.shape[2] <= _LONGEST_WINDOW:
            self._products = self._products + windows.transpose(0, 2, 1) @ windows

    def _windows(self, x: Array, chance: np.random.Generator) -> Array:
        """[groups, windows, weights of one filter]"""
        if not self._spans:
            rows = x.reshape(-1, self._shape[-1])
            return rows[None, chance.permutation(len(rows))[:_MOST_WINDOWS]]
        options = self._options
        strides = options["stride_h"], options["stride_w"]
        if options["padding"] == Padding.SAME:
            x = np.pad(x, [(0, 0), *map(same_padding, x.shape[1:3], self._spans, strides), (0, 0)])
        every = np.lib.stride_tricks.sliding_window_view(x, self._spans, (1, 2))
        every = every[:, :: strides[0], :: strides[1]]
        every = every[..., :: options["dilation_h_factor"], :: options["dilation_w_factor"]]
        places = chance.permutation(math.prod(every.shape[:3]))[:_MOST_WINDOWS]
        chosen = every[np.unravel_index(places, every.shape[:3])]
        depth = 1 if self._is_depthwise else self._shape[3]
        grouped = chosen.reshape(len(places), -1, depth, *chosen.shape[2:]).transpose(1, 0, 3, 4, 2)
        return grouped.reshape(*grouped.shape[:2], -1)

    def mean(self) -> Array:
        assert self._origin is not None
        return self._origin[:, 0] + self._sums / self._count

    def variances(self) -> Array:
        return self._squares / self._count - (self._sums / self._count) ** 2

    def covariance(self) -> Array | None:
        """None if the windows are too long."""
        if not self._products.ndim:
            return None
        shift = self._sums / self._count
        covariance = self._products / self._count - shift[:, :, None] * shift[:, None]
        # With few windows, most of what lies off the diagonal is chance.
        trust = self._count / (self._count + shift.shape[1])
        return covariance * (trust + (1 - trust) * np.eye(shift.shape[1]))
