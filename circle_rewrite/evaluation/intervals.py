"""Figures with their 95% confidence intervals."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from circle_rewrite.ir import Array

_Z = 1.96
_RESAMPLES = 200


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def share(hits: int, count: int) -> Estimate:
    """Wilson's interval, which also holds near 0 and 1."""
    value, weight = hits / count, _Z**2 / count
    middle = (value + weight / 2) / (1 + weight)
    half = math.sqrt(weight * value * (1 - value) + weight**2 / 4) / (1 + weight)
    return Estimate(value, max(middle - half, 0), min(middle + half, 1))


def paired_difference(first: Array, second: Array) -> Estimate:
    """The second's share of hits less the first's, on the same samples.

    Only samples on which they differ add to the uncertainty. This is Bonett and Price's interval,
    which adds one such sample each way, so that it does not vanish where none was seen.
    """
    gained, lost, count = int((second & ~first).sum()), int((first & ~second).sum()), len(first)
    up, down = (gained + 1) / (count + 2), (lost + 1) / (count + 2)
    half = _Z * math.sqrt((up + down - (up - down) ** 2) / (count + 2))
    return Estimate((gained - lost) / count, max(up - down - half, -1), min(up - down + half, 1))


def mean(numbers: Array) -> Estimate:
    value, half = float(numbers.mean()), _Z * float(numbers.std()) / math.sqrt(len(numbers))
    return Estimate(value, value - half, value + half)


def resamples(count: int) -> Iterator[Array]:
    """The numbers of `count` samples, drawn with replacement again and again."""
    chance = np.random.default_rng(0)
    return (chance.integers(count, size=count) for _ in range(_RESAMPLES))


def among(value: float, drawn: Array) -> Estimate:
    """With the interval that a figure's values on resamples give."""
    low, high = np.quantile([value, *drawn[np.isfinite(drawn)]], [0.025, 0.975]).tolist()
    return Estimate(value, min(low, value), max(high, value))


def bootstrapped(figure: Callable[[Array], float], count: int) -> Estimate:
    """For any figure of `count` samples. It gets the numbers of the samples to use."""
    drawn = np.array(list(map(figure, resamples(count))), float)
    return among(float(figure(np.arange(count))), drawn)


def bootstrapped_sums(figure: Callable[[Array], Array], terms: Array) -> Estimate:
    """For a figure of the sums of `terms`, which has a row for each sample."""
    return among(float(figure(terms.sum(0))), figure((_frequencies(len(terms)) @ terms).T))


@lru_cache(maxsize=4)
def _frequencies(count: int) -> Array:
    return np.array([np.bincount(rows, minlength=count) for rows in resamples(count)], float)
