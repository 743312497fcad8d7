"""Where the robot's time went, by policy version, and when steps were dropped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from replay_buffer_ros.export.report.charts import Chart, timeline
from replay_buffer_ros.store import Array, Provenance, Rows, View

PAUSED = "paused"
MAX_VERSIONS = 30
MAX_REASONS = 12


class Drop(NamedTuple):
    row: int  # the last one stored when it was noted
    step: int
    reason: str
    steps: int


@dataclass
class Usage:
    """Times are in seconds."""

    steps: float = 0
    incidents: float = 0
    recorded: float = 0
    paused: float = 0
    dropped: float = 0


def policy_version(record: Provenance) -> str | None:
    version = record.values.get("policy_version")
    return None if version is None else str(version)


def drops(view: View) -> Iterator[Drop]:
    for note in view.facts.notes:
        for reason, steps in note["content"].get("dropped", {}).items():
            yield Drop(max(note["at"] - 1, 0), note["transitions"], reason, steps)


def drop_timelines(view: View) -> list[Chart]:
    """One for each reason, the largest first."""
    by_reason = defaultdict(list)
    for drop in drops(view):
        by_reason[drop.reason].append((drop.step, drop.steps))
    columns = {reason: np.array(pairs, np.int64).T for reason, pairs in by_reason.items()}
    largest = sorted(columns.items(), key=lambda item: -item[1][1].sum())[:MAX_REASONS]
    return [
        timeline(f"{reason}: {amounts.sum():,}", steps, amounts, view.recorded, "c1")
        for reason, (steps, amounts) in largest
    ]


def step_rate(view: View) -> float | None:
    rate = view.schema.definitions.get("rate")
    return rate if isinstance(rate, int | float) and rate > 0 else None


def usage_by_version(view: View, incident_rows: Rows) -> dict[str | None, Usage]:
    """Everything that was ever recorded, in the order in which versions first ran."""
    records = view.facts.provenance
    numbers: dict[str | None, int] = {}
    owners = np.array([numbers.setdefault(policy_version(each), len(numbers)) for each in records])
    if not numbers:
        return {}
    first_rows, count = np.array([record.row for record in records]), len(numbers)

    def totals(rows: ArrayLike, amounts: Array | list[int] | None = None) -> Array:
        at = first_rows.searchsorted(np.asarray(rows, np.int64), "right") - 1
        return np.bincount(owners[at.clip(min=0)], amounts, count)

    kept, kept_s = np.zeros(count), np.zeros(count)
    for rows in view.transitions(view.kept):
        seconds = (view.read("stamp_ns", rows) - view.read("stamp_ns", rows - 1)) / 1e9
        timed = seconds >= 0  # a step in which the clock was set back counts like an evicted one
        kept += totals(rows[timed])
        kept_s += totals(rows[timed], seconds[timed])
    rate = step_rate(view)
    # Evicted steps have no stamps any more, so they count as long as the kept ones.
    usual_s = 1 / rate if rate else kept_s.sum() / max(kept.sum(), 1)
    step_s = np.where(kept > 0, kept_s / np.maximum(kept, 1), usual_s)
    steps = np.bincount(owners, [steps for _, steps in view.provenance_counts()], count)
    missed = [
        totals([drop.row for drop in chosen], [drop.steps for drop in chosen])
        * (1 / rate if rate else step_s)
        for chosen in (
            [drop for drop in drops(view) if drop.reason == PAUSED],
            [drop for drop in drops(view) if drop.reason != PAUSED],
        )
    ]
    table = np.column_stack((steps, totals(incident_rows), steps * step_s, *missed))
    return {version: Usage(*row) for version, row in zip(numbers, table.tolist(), strict=True)}


def total(usages: Sequence[Usage]) -> Usage:
    return Usage(*map(sum, zip(*map(astuple, usages), strict=True)))
