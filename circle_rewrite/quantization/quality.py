"""What quantization cost, on samples that calibration did not see."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array, Value

_PERFECT_DB = 150.0
"""Stands for no error at all, which JSON has no number for."""


class OutputQuality(NamedTuple):
    name: str
    snr_db: float | None
    """10 log10(variance of the float output / mean squared difference). None if it is constant."""
    top1_agreement: float | None
    """The share of samples with the same largest element, if the output is one row of scores."""


@dataclass(frozen=True)
class Quality:
    samples: int
    outputs: list[OutputQuality]
    worst_layers: list[tuple[str, float]]
    """Each by its name, with the ratio in dB that storing its own result leaves."""

    def lines(self) -> Iterator[str]:
        for name, snr, agreement in self.outputs:
            ratio = "constant" if snr is None else f"signal to noise {snr:.1f} dB"
            top = "" if agreement is None else f", top-1 agreement {agreement:.1%}"
            yield f"output {name!r} on {self.samples} held-out samples: {ratio}{top}"
        if self.worst_layers:
            listed = ", ".join(f"{name!r} ({snr:.1f} dB)" for name, snr in self.worst_layers)
            yield f"the layers that lose most: {listed}"


def decibels(noise_share: float) -> float:
    return min(-10 * math.log10(noise_share), _PERFECT_DB) if noise_share > 0 else _PERFECT_DB


def lowest_snr(outputs: Iterable[OutputQuality]) -> float:
    return min((each.snr_db for each in outputs if each.snr_db is not None), default=_PERFECT_DB)


def compare(
    ports: Sequence[Value], wanted: Iterable[list[Array]], got: Iterable[list[Array]]
) -> list[OutputQuality]:
    sums = np.zeros((len(ports), 6))
    for pair in zip(wanted, got, strict=True):
        sums += [_sums(*arrays) for arrays in zip(*pair, strict=True)]
    found = []
    for port, (count, total, squares, errors, rows, agreeing) in zip(ports, sums, strict=True):
        variance = squares - total**2 / max(count, 1)
        snr = decibels(errors / variance) if variance > 1e-12 * squares else None
        found.append(OutputQuality(port.name, snr, agreeing / rows if rows else None))
    return found


def _sums(wanted: Array, got: Array) -> list[float]:
    if wanted.dtype.kind not in "fiub":
        return [0] * 6
    is_scores = wanted.dtype.kind == "f" and wanted.ndim and wanted.size == wanted.shape[-1] > 1
    # An output whose size depends on the data is all error if the sizes differ.
    first = np.nan_to_num(wanted.astype(float), posinf=0, neginf=0)
    second = (
        np.nan_to_num(got.astype(float), posinf=0, neginf=0)
        if got.shape == wanted.shape
        else 0 * first
    )
    agrees = is_scores and first.argmax() == second.argmax()
    return [
        first.size,
        first.sum(),
        (first**2).sum(),
        ((first - second) ** 2).sum(),
        bool(is_scores),
        bool(agrees),
    ]
