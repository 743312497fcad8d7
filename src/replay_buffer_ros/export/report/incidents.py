"""When incidents happened, and what led up to them."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from replay_buffer_ros.export.report.charts import Chart, timeline
from replay_buffer_ros.export.report.clips import Clip, draw_clip, rising
from replay_buffer_ros.export.report.hours import policy_version
from replay_buffer_ros.export.report.signals import Signals
from replay_buffer_ros.store import Incident, Rows, View, bits_of

_MAX_BEFORE, _MAX_AFTER = 100, 30
_FRAMES_BEFORE = 5
_BLOCK = 1 << 20
_YEAR_2000_NS = 946_684_800 * 10**9  # earlier stamps come from a simulated clock


class LeadUp(NamedTuple):
    number: int
    events: list[str]
    facts: list[str]
    remarks: list[str]
    clip: Clip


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
        begins = rising(view, rows) & incidents["events"][owners] != 0
        np.minimum.at(found, owners[begins], rows[begins])
    return found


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
    rises = span[1:][rising(view, span[1:]) & incident.events != 0]
    if not len(rises):
        remarks.append("No stored step starts the event, so steps count from the last one kept.")
    rows = span[(span >= origin - _MAX_BEFORE - 1) & (span <= origin + _MAX_AFTER)]
    if len(rows) < len(span):
        remarks.append(f"{len(rows) - 1} of its {len(span) - 1:,} steps are drawn.")
    before = np.linspace(rows[0], origin - 1, _FRAMES_BEFORE).round().astype(np.int64)
    pictured = np.unique(np.append(before, (origin, rows[-1])))
    clip = draw_clip(view, signals, rows, pictured, origin, rises[rises <= rows[-1]])
    events = [view.facts.events[bit] for bit in bits_of(incident.events)]
    return LeadUp(index + 1, events, _facts(view, origin), remarks, clip)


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
