"""When incidents happened, and what led up to them."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from replay_buffer_ros.export.report.charts import Chart, timeline
from replay_buffer_ros.export.report.frames import thumbnails
from replay_buffer_ros.export.report.hours import policy_version
from replay_buffer_ros.export.report.signals import ShownColumn, Signals
from replay_buffer_ros.store import Array, Incident, Rows, View, bits_of

_SIZE = (340, 130)
_MAX_BEFORE, _MAX_AFTER = 100, 30
_FRAMES_BEFORE = 5
_BLOCK = 1 << 20
_YEAR_2000_NS = 946_684_800 * 10**9  # earlier stamps come from a simulated clock


class LeadUp(NamedTuple):
    number: int
    events: list[str]
    facts: list[str]
    remarks: list[str]
    charts: list[Chart]
    strips: dict[str, list[tuple[int, str]]]  # camera -> steps from the event, and data URI


def choose(view: View, limit: int) -> list[int]:
    """The newest of each event class in turn, rarest first, so that no class hides another."""
    classes = sorted((members for _, members in _classes(view)), key=len)
    turns = chain.from_iterable(zip_longest(*(each[::-1][:limit].tolist() for each in classes)))
    distinct = dict.fromkeys(index for index in turns if index is not None)
    return sorted(islice(distinct, limit), reverse=True)


def _classes(view: View) -> Iterator[tuple[str, Rows]]:
    for bit, name in enumerate(view.facts.events):
        if len(members := np.flatnonzero(view.incidents.all["events"] >> bit & 1)):
            yield name, members


def onsets(view: View) -> Rows:
    """For each incident, the row at which its first event rose; its last row if there is none."""
    incidents = view.incidents.all
    found: Rows = np.minimum(incidents["end"], view.end) - 1
    for rows in view.protected.blocks(_BLOCK):
        owners = incidents["first"].searchsorted(rows, "right") - 1
        rising = _rising(view, rows) & incidents["events"][owners] != 0
        np.minimum.at(found, owners[rising], rows[rising])
    return found


def _rising(view: View, rows: Rows) -> Array:
    """The bits of the events that begin at each row."""
    rising: Array = view.events(rows) & ~view.read("events", rows - 1)
    return rising.astype(np.int64)


def timelines(view: View, event_rows: Rows, chosen: list[int]) -> list[Chart]:
    steps = event_rows - view.incidents.all["episode"]  # each episode's first row is no step
    charts = []
    for name, members in _classes(view):
        title = f"{name}: {len(members):,}"
        chart = timeline(title, steps[members], np.ones(len(members)), view.recorded, "alarm")
        for index in np.intersect1d(members, chosen).tolist():
            number = index + 1
            chart.dots([steps[index]], [0], "ink pin", f"incident {number}", f"#incident-{number}")
            chart.legend = [("lead-up below", "ink")]
        charts.append(chart)
    return charts


def lead_up(view: View, signals: Signals, index: int, origin: int, excluded: bool) -> LeadUp:
    incident = Incident(*view.incidents.all[index].tolist())
    remarks = ["Its episode was discarded, so learners do not see it."] if excluded else []
    # The row before the first transition holds that transition's observation.
    span = np.arange(incident.first - 1, min(incident.end, view.end))
    rises = span[1:][_rising(view, span[1:]) & incident.events != 0]
    if not len(rises):
        remarks.append("No stored step starts the event, so steps count from the last one kept.")
    rows = span[(span >= origin - _MAX_BEFORE - 1) & (span <= origin + _MAX_AFTER)]
    if len(rows) < len(span):
        remarks.append(f"{len(rows) - 1} of its {len(span) - 1:,} steps are drawn.")
    shown = [(signal, rows) for signal in signals.observations]
    shown += [(signal, rows[1:]) for signal in (signals.action, signals.reward) if signal]
    marked = rises[rises <= rows[-1]] - origin
    charts = [_plot(view, signal, at, rows - origin, origin, marked) for signal, at in shown]
    before = np.linspace(rows[0], origin - 1, _FRAMES_BEFORE).round().astype(np.int64)
    pictured = np.unique(np.append(before, (origin, rows[-1])))
    strips = {
        name: list(zip((pictured - origin).tolist(), thumbnails(view, name, pictured), strict=True))
        for name in signals.cameras
    }
    events = [view.facts.events[bit] for bit in bits_of(incident.events)]
    return LeadUp(index + 1, events, _facts(view, origin), remarks, charts, strips)


def _plot(
    view: View, signal: ShownColumn, rows: Rows, axis: Rows, origin: int, rises: Array
) -> Chart:
    curves = signal.curves(view, rows)
    chart = Chart.around(signal.name, _SIZE, axis, list(curves.values()))
    for step in rises.tolist():
        chart.rule(step, "alarm")
    for number, (label, values) in enumerate(curves.items()):
        chart.line(rows - origin, values, f"c{number}")
        if signal.size > 1:
            chart.legend.append((label, f"c{number}"))
    return chart


def _facts(view: View, row: int) -> list[str]:
    episode, step, stamp_ns, record = (
        view.read(column, np.array([row])).item()
        for column in ("episode", "step", "stamp_ns", "provenance")
    )
    if stamp_ns < _YEAR_2000_NS:
        when = f"at {stamp_ns / 1e9:,.2f} s"
    else:
        when = f"{datetime.fromtimestamp(stamp_ns // 10**9, UTC):%Y-%m-%d %H:%M:%S} UTC"
    version = policy_version(view.facts.provenance[record])
    policy = [] if version is None else [f"policy {version}"]
    return [f"episode {episode:,}, step {step:,}", when, *policy]
