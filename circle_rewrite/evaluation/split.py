"""Splits samples three ways, since a figure flatters the samples that something was fitted to."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from circle_rewrite.errors import UsageError
from circle_rewrite.evaluation.samples import Samples

FEWEST_SAMPLES = 4
_ONE_IN = 6
"""Of so many calibration samples, one is for choosing and one for the report."""
_ENOUGH_TO_CALIBRATE = 64
"""Half of the samples beyond so many go to the report."""
_MOST_CALIBRATED = 256
"""Of labelled samples, which do more good in the figures."""


class Split(NamedTuple):
    calibration: Samples
    """Ranges and rounding are fitted to these."""
    choice: Samples
    """Candidates are compared on these."""
    report: Samples
    """Only the result is measured on these."""


def split_samples(calibration: Samples | None, data: Samples | None) -> Split:
    """Each part comes from all over its set, which is often sorted. Equal samples stay together."""
    if data is None:
        assert calibration is not None
        prints = calibration.fingerprints()
        order = _shuffled(calibration, prints)
        held = max(len(order) // _ONE_IN, 1)
        reported = max(held, (len(order) - _ENOUGH_TO_CALIBRATE) // 2)
        parts = order[reported + held :], order[reported : reported + held], order[:reported]
        return Split(*(_having(calibration, prints, part) for part in parts))
    prints = data.fingerprints()
    order = _shuffled(data, prints)
    if calibration is not None:
        own = calibration.fingerprints()
        _shuffled(calibration, own)
        fitted = set(own)
    if calibration is None or sum(each not in fitted for each in order) < len(order) / 2:
        fitted = set(order[-min(len(order) // 3, _MOST_CALIBRATED) :])
        calibration = _having(data, prints, fitted)
    order = [each for each in order if each not in fitted]
    half = len(order) // 2
    return Split(
        calibration, _having(data, prints, order[:half]), _having(data, prints, order[half:])
    )


def _shuffled(samples: Samples, prints: Sequence[bytes]) -> list[bytes]:
    distinct = list(dict.fromkeys(prints))
    if len(distinct) < FEWEST_SAMPLES:
        count = f"{len(distinct)}{' different' * (len(distinct) < len(prints))} samples"
        advice = f"give at least {FEWEST_SAMPLES}, and better some hundreds"
        raise UsageError(f"{samples.path}: {count} are too few: {advice}")
    return [distinct[n] for n in np.random.default_rng(0).permutation(len(distinct))]


def _having(samples: Samples, prints: Sequence[bytes], chosen: Collection[bytes]) -> Samples:
    wanted = set(chosen)
    return samples.subset(n for n, each in enumerate(prints) if each in wanted)
