"""Refuse an import that the ring or the disk cannot hold, before anything is written."""

import math
from pathlib import Path

from replay_buffer_ros import files
from replay_buffer_ros.bags.reader import Bag
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.config.section import absolute
from replay_buffer_ros.errors import DiskFullError, InvalidInputError
from replay_buffer_ros.store import Manifest, overhead_bytes


def most_steps(bag: Bag, config: Config) -> float:
    """As far as the bag's index tells."""
    if config.trigger is not None:
        return bag.topics[absolute(config.observation[config.trigger][0].topic)].count
    if config.step.by:
        return bag.topics[absolute(config.action[0].topic)].count
    if config.step.clock != "source":
        return math.inf
    return bag.played_ns / (config.step.period_ns or 1) + 1


def check_room(path: Path, manifest: Manifest, held: int, steps: float, may_evict: bool) -> None:
    settings, row_bytes = manifest.settings, manifest.schema.row_bytes
    ring = settings.capacity
    if settings.max_bytes:
        in_budget = (settings.max_bytes - overhead_bytes(manifest)) // row_bytes
        ring = min(ring, manifest.ring_limit or in_budget)
    # A reservoir is meant to overflow.
    if steps and held + steps > ring and not may_evict and settings.retention == "fifo":
        raise InvalidInputError(
            f"{steps:,} new steps and {held:,} stored ones do not fit in a ring of {ring:,}. "
            "Nothing was imported: raise buffer.capacity or max_bytes, or pass --allow-eviction"
        )
    needed, room = min(steps, ring - held) * row_bytes, files.room(path, settings.min_free_bytes)
    if needed > max(room, 0):
        raise DiskFullError(
            f"the new steps take {needed:,} bytes, and {path} has room for {max(room, 0):,} "
            "above min_free_bytes. Nothing was imported"
        )
