"""What a capacity means in hours, bytes and the chance of holding a rare event."""

import math
from dataclasses import replace
from typing import NamedTuple

from replay_buffer_ros.store.format.layout import overhead_bytes, plan_buffer
from replay_buffer_ros.store.format.manifest import Manifest
from replay_buffer_ros.store.format.schema import Schema
from replay_buffer_ros.store.format.tail import tail_bytes
from replay_buffer_ros.store.retention.settings import Protection, Settings

SECONDS_PER_HOUR = 3600


class Footprint(NamedTuple):
    """A full ring. The first row of each episode and protected steps come on top."""

    transitions: int  # fewer than the capacity if `max_bytes` shrinks the ring
    ring_bytes: int
    chunk_slack_bytes: int  # the most that partly filled chunks add
    doubled_bytes: int  # what the ring would take if it also stored next observations


def footprint(schema: Schema, settings: Settings) -> Footprint:
    slack = overhead_bytes(plan_buffer(schema, settings)) + tail_bytes(settings)
    transitions = settings.capacity
    if settings.max_bytes is not None:
        transitions = min(transitions, (settings.max_bytes - slack) // schema.row_bytes)
    observation_bytes = schema.frame_bytes + sum(
        schema.columns[f"observation/{name}"].nbytes for name in schema.observation
    )
    ring_bytes = transitions * schema.row_bytes
    return Footprint(transitions, ring_bytes, slack, ring_bytes + transitions * observation_bytes)


def as_measured(manifest: Manifest) -> Schema:
    """Its schema, expecting frames of the size that it holds."""
    rows = manifest.ring.end - manifest.stored_from
    return replace(manifest.schema, measured_frame_bytes=manifest.ring_frames.size // max(rows, 1))


def robot_hours(transitions: int, rate_hz: float) -> float:
    return transitions / rate_hz / SECONDS_PER_HOUR


def chance_of_event(transitions: int, event_rate: float) -> float:
    """1 - (1 - p)^n: some step of n has an event that each has independently with chance p."""
    return 1.0 if event_rate == 1 else -math.expm1(transitions * math.log1p(-event_rate))


def transitions_for_chance(chance: float, event_rate: float) -> int:
    """The smallest ring that holds an event with at least that chance."""
    return 1 if event_rate == 1 else math.ceil(math.log1p(-chance) / math.log1p(-event_rate))


def protected_bytes_per_hour(
    schema: Schema, rare: Protection, event_rate: float, rate_hz: float
) -> float:
    """How fast incidents use the disk. Overlapping ones share their rows."""
    # The lead-up, the event, what follows, and the row with the first step's observation.
    protected_share = chance_of_event(rare.before + 1 + rare.after + 1, event_rate)
    return protected_share * rate_hz * SECONDS_PER_HOUR * schema.row_bytes
