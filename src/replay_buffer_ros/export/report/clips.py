"""A stretch of steps, drawn as curves and as a strip of frames for each camera."""

from typing import NamedTuple

import numpy as np

from replay_buffer_ros.export.report.charts import Chart
from replay_buffer_ros.export.report.frames import thumbnails
from replay_buffer_ros.export.report.signals import Signals
from replay_buffer_ros.store import Array, Rows, View

_SIZE = (340, 130)


class Clip(NamedTuple):
    charts: list[Chart]
    strips: dict[str, list[tuple[int, str]]]  # for each camera: the step, and a data URI


def draw_clip(
    view: View, signals: Signals, rows: Rows, pictured: Rows, origin: int, marked: Rows
) -> Clip:
    """The first of `rows` gives only an observation. Steps count from `origin`."""
    view.check(rows, before=0, after=0)
    shown = [(signal, rows) for signal in signals.observations]
    shown += [(signal, rows[1:]) for signal in (signals.action, signals.reward) if signal]
    charts = []
    for signal, at in shown:
        curves = signal.curves(view, at)
        charts.append(chart := Chart.around(signal.name, _SIZE, rows - origin, [*curves.values()]))
        for step in (marked - origin).tolist():
            chart.rule(step, "alarm")
        for number, (label, values) in enumerate(curves.items()):
            chart.line(at - origin, values, f"c{number}")
            if signal.size > 1:
                chart.legend.append((label, f"c{number}"))
    strips = {
        name: list(zip((pictured - origin).tolist(), thumbnails(view, name, pictured), strict=True))
        for name in signals.cameras
    }
    return Clip(charts, strips)


def rising(view: View, rows: Rows) -> Array:
    """The bits of the events that begin at each row."""
    bits: Array = view.events(rows) & ~view.read("events", rows - 1)
    return bits.astype(np.int64)
