"""Which states and actions the buffer holds."""

import math
from typing import NamedTuple

import numpy as np

from replay_buffer_ros.export.report.charts import Chart, extent
from replay_buffer_ros.export.report.signals import ShownColumn, Signals
from replay_buffer_ros.store import Array, Population, Rows

_MAX_STEPS = 200_000
_MAX_BYTES = 256 << 20
_BINS = 32
_SHADES = 6
_MAP_SIZE, _HISTOGRAM_SIZE = (340, 250), (250, 115)


class Coverage(NamedTuple):
    steps: int
    maps: list[Chart]
    histograms: list[Chart]


class _Bins(NamedTuple):
    edges: Array
    whole: bool  # one bin for each whole number


def coverage(population: Population, signals: Signals) -> Coverage:
    view, shown = population.view, [*signals.observations, signals.action]
    row_bytes = sum(view.schema.values[signal.column].nbytes for signal in shown)
    rows = _sample(population, max(min(_MAX_STEPS, _MAX_BYTES // row_bytes), 100))
    found = Coverage(len(rows), [], [])
    if not len(rows):
        return found
    # Or incidents, which are kept for ever, would look more common than they were.
    weights = population.inclusion_weights(rows)
    eventful = view.events(rows) != 0
    for signal in shown:
        values = signal.read(view, rows if signal is signals.action else rows - 1)
        bins = [_bins(column) for column in values.T]
        for label, column, its_bins in zip(signal.labels, values.T, bins, strict=True):
            found.histograms.append(_histogram(label, column, its_bins, weights))
        if len(bins) > 1 and signal.components[1] == 1:
            found.maps.append(_map(signal, values[:, :2], bins[:2], weights, eventful))
    return found


def _sample(population: Population, limit: int) -> Rows:
    # At random, since every n-th step could fall in with the length of the episodes.
    random, share = np.random.default_rng(0), limit / max(population.size, 1)
    blocks = population.view.transitions(population.runs)
    return np.concatenate(
        [np.empty(0, np.int64), *(rows[random.random(len(rows)) < share] for rows in blocks)]
    )


def _bins(values: Array) -> _Bins:
    finite = values[~np.isnan(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    if high - low < _BINS and max(-low, high) < 1e12 and (finite == finite.round()).all():
        return _Bins(np.arange(low - 0.5, high + 1), True)
    return _Bins(np.linspace(*extent(finite), _BINS + 1), False)


def _histogram(label: str, values: Array, bins: _Bins, weights: Array) -> Chart:
    finite = ~np.isnan(values)
    shares = 100 * np.histogram(values[finite], bins.edges, weights=weights[finite])[0]
    shares = shares / weights.sum()
    heights = (0, shares.max() or 1)
    chart = Chart.around(label, _HISTOGRAM_SIZE, bins.edges, heights, whole_x=bins.whole)
    chart.bars(bins.edges, shares, "c0 apart")
    if finite.any():
        chart.caption = f"{values[finite].min():.3g} to {values[finite].max():.3g}"
    if not finite.all():
        chart.caption += f" ({(~finite).sum():,} not finite)"
    return chart


def _map(
    signal: ShownColumn, pairs: Array, bins: list[_Bins], weights: Array, eventful: Array
) -> Chart:
    finite = ~np.isnan(pairs.sum(axis=1))
    # Pairs of small whole numbers are [row, column], and are drawn as a grid is printed.
    grid = bins[0].whole and bins[1].whole
    across, up = (1, 0) if grid else (0, 1)
    x, y = bins[across].edges, bins[up].edges

    def count(chosen: Array) -> Array:
        points = pairs[chosen]
        return np.histogram2d(points[:, across], points[:, up], (x, y), weights=weights[chosen])[0]

    counts = count(finite)
    chart = Chart.around(
        f"{signal.labels[across]} across, {signal.labels[up]} {'down' if grid else 'up'}",
        _MAP_SIZE, x, y, whole_x=bins[across].whole, whole_y=bins[up].whole, y_down=grid,
    )  # fmt: skip
    chart.caption = f"{np.count_nonzero(counts):,} of {counts.size:,} cells"
    shades = np.ceil(_SHADES * (np.log1p(counts) / (math.log1p(counts.max()) or 1)))
    for shade in range(1, _SHADES + 1):
        i, j = np.nonzero(shades.clip(max=_SHADES) == shade)
        chart.boxes(x[i], x[i + 1], y[j], y[j + 1], f"shade{shade}")
    chart.legend = [("rarely", "shade1"), ("often", f"shade{_SHADES}")]
    i, j = np.nonzero(count(finite & eventful))
    if len(i):
        chart.dots((x[i] + x[i + 1]) / 2, (y[j] + y[j + 1]) / 2, "alarm")
        chart.legend.append(("an event followed", "alarm"))
    return chart
