"""Means and shares over seeds, with 95% intervals."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

_Z = statistics.NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    """What the data cannot give is NaN."""

    value: float
    low: float
    high: float


def mean_of(values: Iterable[float]) -> Estimate:
    """The mean, give or take 1.96 standard errors."""
    sample = list(values)
    mean = statistics.fmean(sample) if sample else math.nan
    error = statistics.stdev(sample) / math.sqrt(len(sample)) if len(sample) > 1 else math.nan
    return Estimate(mean, mean - _Z * error, mean + _Z * error)


def share_of(hits: int, trials: int) -> Estimate:
    """The share with Wilson's interval, which stays sound at 0 and 1."""
    if not trials:
        return Estimate(math.nan, math.nan, math.nan)
    centre = hits + _Z**2 / 2
    spread = _Z * math.sqrt(hits * (trials - hits) / trials + _Z**2 / 4)
    low, high = ((centre + sign * spread) / (trials + _Z**2) for sign in (-1, 1))
    return Estimate(hits / trials, low if hits else 0, high if hits < trials else 1)
