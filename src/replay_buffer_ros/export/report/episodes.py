"""Return and length by episode."""

from typing import NamedTuple

import numpy as np

from replay_buffer_ros.export.report.charts import Chart
from replay_buffer_ros.store import TERMINATED, Array, Population

_SIZE = (530, 190)
_MAX_DOTS = 1000
_GROUPS = 200
_TREND_GROUPS = 15
_SMALLEST_GROUP = 5
_BLOCK = 1 << 20


class WholeEpisodes(NamedTuple):
    numbers: Array
    lengths: Array
    returns: Array | None
    terminated: Array


def whole_episodes(population: Population) -> WholeEpisodes:
    """Those that survive only as incidents are left out: they would make the past look bad."""
    view = population.view
    episodes = view.whole_episodes(view.retained - population.strata.excluded)
    starts, ends = episodes.starts, episodes.ends
    returns = None
    if view.schema.has_reward:
        returns = np.zeros(len(starts))
        for rows in episodes.blocks(_BLOCK):
            owners = starts.searchsorted(rows, "right") - 1
            returns += np.bincount(owners, view.read("reward", rows), len(starts))
    terminated = view.flags(ends - 1) & TERMINATED != 0
    return WholeEpisodes(view.read("episode", starts), ends - starts, returns, terminated)


def episode_charts(episodes: WholeEpisodes) -> list[Chart]:
    series = {"Return": episodes.returns, "Length in steps": episodes.lengths}
    return [
        _chart(title, episodes, values)
        for title, values in series.items()
        if values is not None and len(values)
    ]


def _chart(title: str, episodes: WholeEpisodes, values: Array) -> Chart:
    numbers, count = episodes.numbers, len(values)
    chart = Chart.around(title, _SIZE, numbers, values, whole_y=values.dtype.kind == "i")
    chart.caption = f"by episode; mean {values.mean():,.4g}"
    single = count <= _MAX_DOTS
    groups = min(count // _SMALLEST_GROUP, _TREND_GROUPS) if single else _GROUPS
    firsts = np.linspace(0, count, groups, endpoint=False).astype(np.int64)
    sizes = np.diff(firsts, append=count)
    if single:
        endings = {"terminated": episodes.terminated, "truncated": ~episodes.terminated}
        for (label, chosen), style in zip(endings.items(), ("c0", "c1"), strict=True):
            if chosen.any():
                chart.dots(numbers[chosen], values[chosen], style)
                chart.legend.append((label, style))
    else:
        low, high = (extreme.reduceat(values, firsts) for extreme in (np.minimum, np.maximum))
        chart.boxes(numbers[firsts], np.append(numbers[firsts[1:]], numbers[-1]), low, high, "band")
        chart.legend.append(("lowest to highest", "band"))
    if groups > 1:
        middles, means = (np.add.reduceat(each, firsts) / sizes for each in (numbers, values))
        chart.line(middles, means, "ink")
        chart.legend.append((f"mean of about {count / groups:,.0f}", "ink"))
    return chart
