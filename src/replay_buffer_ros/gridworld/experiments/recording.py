"""Play a gridworld into a buffer that lasts for one run."""

import logging
import os
import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from replay_buffer_ros.gridworld.world import Cell, Move, World
from replay_buffer_ros.store import ReplayBuffer

COLLISION = "collision"
_MEMORY_DISK = "/dev/shm"


@contextmanager
def _no_eviction_notices() -> Iterator[None]:
    """These rings are meant to overflow."""
    logger = logging.getLogger("replay_buffer_ros.store.committer")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def scratch_buffer(**settings: Any) -> Iterator[ReplayBuffer]:
    # An experiment creates hundreds of buffers, and on a real disk their fsyncs would dominate.
    parent = _MEMORY_DISK if os.access(_MEMORY_DISK, os.W_OK) else None
    with (
        _no_eviction_notices(),
        tempfile.TemporaryDirectory(prefix="replay-buffer-", dir=parent) as path,
        ReplayBuffer.create(
            path, {"state": ("int64", (2,))}, ("int64", ()), min_free_bytes=0, **settings
        ) as buffer,
    ):
        buffer.declare_events([COLLISION])
        yield buffer


def play_episode(
    world: World, act: Callable[[Cell], int], chance: random.Random, buffer: ReplayBuffer | None
) -> Iterator[tuple[Cell, int, Move]]:
    """Yield each step's cell, action and outcome, once the step is in the buffer."""
    cell = world.start
    if buffer is not None:
        buffer.start_episode({"state": np.array(cell)})
    for step in range(1, world.max_steps + 1):
        action = act(cell)
        outcome = world.step(cell, action, chance)
        if buffer is not None:
            buffer.add(
                np.array(action),
                np.array(outcome.reward, np.float32),
                {"state": np.array(outcome.cell)},
                terminated=outcome.terminated,
                truncated=step == world.max_steps,
                events=[COLLISION] if outcome.collision else (),
            )
        yield cell, action, outcome
        if outcome.terminated:
            return
        cell = outcome.cell
