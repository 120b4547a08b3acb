"""How far one model's outputs are from another's."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from circle_rewrite.evaluation.intervals import bootstrapped_sums
from circle_rewrite.evaluation.parts import Part, unlike_parts
from circle_rewrite.ir import Array, Value

PERFECT_DB = 150.0
"""Stands for no error at all, which JSON has no number for. Its negative is a failure."""
_SAMPLES_FOR_PARTS = 32
_FEWEST_UNEQUAL = 10


class OutputQuality(NamedTuple):
    name: str
    snr_db: float | None
    """10 log10(variance of the first's output / mean squared difference). None for a constant."""
    top1_agreement: float | None
    """The share of samples with the same largest element, if the output is one row of scores."""
    snr_interval: tuple[float, float] | None = None
    rms_error: float = 0
    equal_share: float | None = None
    """Of the elements, for an output of indices, counts or truth values."""
    not_finite: int = 0
    """The samples with NaN, or with an infinity that the other model does not give."""
    parts: tuple["OutputQuality", ...] = ()
    """Those of unlike ranges, each named by its subscript."""
    equal_by_chance: float = 0
    """What `equal_share` would be in a random order, if enough elements vary to tell."""

    def pieces(self) -> tuple["OutputQuality", ...]:
        """What is judged: a large part would hide the noise of a small one."""
        return self.parts or (self,)

    def __str__(self) -> str:
        if self.not_finite:
            return f"not finite on {self.not_finite:,} samples"
        if self.equal_share is not None:
            return f"{self.equal_share:.1%} of its elements are equal"
        if self.snr_db is None or self.snr_interval is None:
            return "constant" + f", but off by {self.rms_error:.3g}" * bool(self.rms_error)
        low, high = self.snr_interval
        ratio = f"signal to noise {self.snr_db:.1f} dB ({low:.1f} to {high:.1f})"
        top = "" if self.top1_agreement is None else f", top-1 agreement {self.top1_agreement:.1%}"
        return (ratio if self.rms_error else "no difference") + top

    def as_json(self) -> dict[str, object]:
        return self._asdict() | {"parts": [part.as_json() for part in self.parts]}


def decibels(noise_share: float) -> float:
    ratio = -10 * math.log10(noise_share) if noise_share > 0 else PERFECT_DB
    return max(min(ratio, PERFECT_DB), -PERFECT_DB)


def lowest_snr(outputs: Iterable[OutputQuality]) -> float:
    ratios = (piece.snr_db for output in outputs for piece in (output, *output.parts))
    return min((ratio for ratio in ratios if ratio is not None), default=PERFECT_DB)


def compare(
    ports: Sequence[Value], wanted: Iterable[list[Array]], got: Iterable[list[Array]]
) -> list[OutputQuality]:
    """Each iterable has the outputs for one sample after the other."""
    pairs: Iterator[tuple[list[Array], list[Array]]] = zip(wanted, got, strict=True)
    first = list(islice(pairs, _SAMPLES_FOR_PARTS))
    tallies = [
        _Tally(port.name, unlike_parts([outputs[n] for outputs, _ in first]))
        for n, port in enumerate(ports)
    ]
    for pair in chain(first, pairs):
        for tally, *arrays in zip(tallies, *pair, strict=True):
            tally.add(*arrays)
    return [tally.quality() for tally in tallies]


class _Tally:
    """A few sums for each sample, from which the interval is drawn."""

    def __init__(self, name: str, parts: Sequence[Part] = ()) -> None:
        self._name, self._is_discrete = name, False
        self._parts = [(part, _Tally(f"{name}{part}")) for part in parts]
        self._sums: list[tuple[float, ...]] = []
        self._agreeing: list[bool] = []
        self._not_finite = self._equal = 0
        self._counts = Counter[int](), Counter[int]()

    def add(self, wanted: Array, got: Array) -> None:
        if wanted.dtype.kind not in "fiub":
            return
        self._is_discrete = wanted.dtype.kind != "f"
        # An output whose size depends on the data is all error if the sizes differ.
        got = got.reshape(wanted.shape) if got.size == wanted.size else np.zeros_like(wanted)
        for part, tally in self._parts:
            if wanted.shape[part.axis :][:1] == part.members.shape:
                tally.add(part.of(wanted), part.of(got))
        for counts, array in zip(self._counts, (wanted, got), strict=True):
            if self._is_discrete:
                numbers, times = np.unique(array, return_counts=True)
                counts.update(dict(zip(numbers.tolist(), times.tolist(), strict=True)))
        is_finite = np.isfinite(wanted) & np.isfinite(got)
        self._not_finite += not (is_finite | (wanted == got)).all()
        self._equal += int((wanted == got).sum())
        first, second = wanted[is_finite].astype(float), got[is_finite].astype(float)
        self._sums.append((first.size, first.sum(), first @ first, ((first - second) ** 2).sum()))
        if not (self._is_discrete or self._parts) and wanted.size == max((1, *wanted.shape)) > 1:
            self._agreeing.append(bool(wanted.argmax() == got.argmax()))

    def quality(self) -> OutputQuality:
        sums = np.reshape(self._sums, (-1, 4))
        count, *_, errors = sums.sum(0).tolist()
        snr, interval = float(_ratio(sums.sum(0))), None
        if self._not_finite:
            snr, interval = -PERFECT_DB, (-PERFECT_DB, -PERFECT_DB)
        elif not math.isnan(snr):
            interval = bootstrapped_sums(_ratio, sums)[1:]
        return OutputQuality(
            self._name,
            snr if interval else None,
            float(np.mean(self._agreeing)) if self._agreeing else None,
            interval,
            math.sqrt(errors / max(count, 1)),
            self._equal / count if self._is_discrete and count else None,
            self._not_finite,
            tuple(tally.quality()._replace(top1_agreement=None) for _, tally in self._parts),
            self._equal_by_chance(),
        )

    def _equal_by_chance(self) -> float:
        wanted, got = self._counts
        count = wanted.total()
        equal = sum(times * got[number] for number, times in wanted.items()) / max(count, 1)
        return equal / count if count - equal >= _FEWEST_UNEQUAL else 0


def _ratio(sums: Array) -> Array:
    """NaN for a constant."""
    count, total, squares, errors = sums
    variance = squares - total**2 / np.maximum(count, 1)
    with np.errstate(all="ignore"):
        ratio = np.clip(10 * np.log10(variance / errors), -PERFECT_DB, PERFECT_DB)
    return np.where(variance > 1e-12 * squares, ratio, np.nan)
