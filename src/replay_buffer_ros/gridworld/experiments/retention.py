"""How often each kind of memory still holds a rare collision at the end of a long recording."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from replay_buffer_ros.checks import check_count
from replay_buffer_ros.gridworld.experiments.estimates import Estimate, mean_of, share_of
from replay_buffer_ros.gridworld.experiments.recording import COLLISION, scratch_buffer
from replay_buffer_ros.sampling.sampler import Sampler
from replay_buffer_ros.store import chance_of_event

MEMORIES = ("FIFO", "reservoir", "protected")
CAPACITIES = (50, 500, 5000)
_MAX_STEPS = 10_000_000  # a history is made in memory
_DRAWS = 20_000


class RetentionArm(NamedTuple):
    memory: str
    capacity: int


ARMS = tuple(RetentionArm(memory, capacity) for memory in MEMORIES for capacity in CAPACITIES)


class RetentionRun(NamedTuple):
    """Counts of collisions in one history. "Early" is its first half."""

    kept: int
    early: int
    early_kept: int
    drawn_share: float  # of a default sampler's draws


class RetentionSummary(NamedTuple):
    holds_one: Estimate
    holds_one_formula: float
    early_kept: Estimate
    early_kept_formula: float
    drawn_share: Estimate  # should be the event rate


def run(arm: RetentionArm, seed: int, steps: int, event_rate: float) -> RetentionRun:
    check_count("steps", steps, 2, _MAX_STEPS)
    collided = np.random.default_rng(seed).random(steps) < event_rate
    with scratch_buffer(
        capacity=arm.capacity,
        retention="reservoir" if arm.memory == "reservoir" else "fifo",
        rare=arm.memory == "protected",
        seed=seed,
    ) as buffer:
        buffer.add_episode(
            {"state": np.zeros((steps + 1, 2), np.int64)},
            actions=np.arange(steps),  # so that a kept step tells when it was taken
            rewards=np.zeros(steps),
            events={COLLISION: collided},
        )
        buffer.flush()  # evicted chunks are deleted now, so what is read below really survived
        view = buffer.view()
        rows = np.concatenate(list(view.transitions(view.kept)))
        kept = view.read("action", rows[view.events(rows) != 0])
        drawn = Sampler(buffer, seed=seed).sample(_DRAWS)["action"]
    half = steps // 2
    return RetentionRun(
        kept=len(kept),
        early=int(collided[:half].sum()),
        early_kept=int((kept < half).sum()),
        drawn_share=float(collided[drawn].mean()),
    )


def summarise(
    arm: RetentionArm, runs: Sequence[RetentionRun], steps: int, event_rate: float
) -> RetentionSummary:
    remembered = steps if arm.memory == "protected" else min(arm.capacity, steps)
    if arm.memory == "FIFO":
        early_kept = max(0, 1 - (steps - remembered) / (steps // 2))
    else:
        early_kept = remembered / steps
    return RetentionSummary(
        holds_one=share_of(sum(each.kept > 0 for each in runs), len(runs)),
        holds_one_formula=chance_of_event(remembered, event_rate),
        early_kept=share_of(sum(each.early_kept for each in runs), sum(r.early for r in runs)),
        early_kept_formula=early_kept,
        drawn_share=mean_of(each.drawn_share for each in runs),
    )
