"""Seeded chi-square tests of how often transitions are drawn."""

import numpy as np
from scipy import stats

DRAWS = 200_000


def assert_frequencies(drawn, expected):
    """`expected` maps each value to its relative chance. An error of 15% in one is noticed."""
    values, chances = list(expected), np.array(list(expected.values()), float)
    counts = np.array([(drawn == value).sum() for value in values])
    assert counts.sum() == len(drawn), "something else was drawn"
    assert stats.chisquare(counts, chances / chances.sum() * len(drawn)).pvalue > 1e-3
    chances[chances.argmax()] *= 1.15
    assert stats.chisquare(counts, chances / chances.sum() * len(drawn)).pvalue < 1e-3
