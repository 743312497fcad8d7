"""Whether protection helps a network whose small ring soon holds no collision.

Exploration fades early, so the robot falls often at first and rarely afterwards.
"""

import itertools
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from replay_buffer_ros.checks import check_count
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.gridworld.experiments.estimates import Estimate, mean_of
from replay_buffer_ros.gridworld.experiments.recording import play_episode, scratch_buffer
from replay_buffer_ros.gridworld.q_network import QNetwork
from replay_buffer_ros.gridworld.world import World
from replay_buffer_ros.sampling.sampler import Sampler
from replay_buffer_ros.store import Array

CHECKPOINTS = 100
EXPLORING_SHARE = 0.2  # of the run, over which epsilon falls from 1 to its final value
_FINAL_EPSILON = 0.003  # along the cliff's edge, about one collision in 2,000 steps
_BATCH_SIZE = 32


class ForgettingArm(NamedTuple):
    name: str
    small_ring: bool = True
    protected: bool = False
    rare_fraction: float | None = None

    def __str__(self) -> str:
        return self.name


ARMS = (
    ForgettingArm("ring alone"),
    ForgettingArm("protected", protected=True),
    ForgettingArm("protected, rare_fraction 0.25", protected=True, rare_fraction=0.25),
    ForgettingArm("everything kept", small_ring=False),
)


class ForgettingRun(NamedTuple):
    """One seed. Each array has a value for each checkpoint."""

    steps: Array  # taken so far
    good: Array  # whether the greedy policy is good
    stairwell_error: Array  # mean |Q - true Q| of the actions that point into a stairwell
    collisions: Array  # since the last checkpoint


class Score(NamedTuple):
    """Over the second half of each run, long after exploration has faded."""

    stairwell_error: Estimate
    good_percent: Estimate
    collisions: Estimate


def run(world: World, arm: ForgettingArm, seed: int, steps: int, capacity: int) -> ForgettingRun:
    check_count("steps", steps, CHECKPOINTS)
    chance, enough, dangerous = random.Random(seed), world.good_value(), _into_stairwells(world)
    learner = QNetwork(world, chance)
    checkpoints = {steps * (number + 1) // CHECKPOINTS for number in range(CHECKPOINTS)}
    records, collisions = [], 0
    with scratch_buffer(capacity=capacity if arm.small_ring else steps, rare=arm.protected) as kept:
        sampler = Sampler(kept, seed=seed, gamma=world.gamma, rare_fraction=arm.rare_fraction)
        episodes = (play_episode(world, learner.act, chance, kept) for _ in itertools.count())
        played = itertools.islice(itertools.chain.from_iterable(episodes), steps)
        for step, (_, _, outcome) in enumerate(played, 1):
            learner.learn(sampler.sample(_BATCH_SIZE))
            learner.epsilon = max(1 - step / (EXPLORING_SHARE * steps), _FINAL_EPSILON)
            collisions += outcome.collision
            if step in checkpoints:
                good = world.value(learner.q.argmax(-1)) >= enough
                error = np.abs(learner.q - world.optimal_q)[dangerous].mean()
                records.append((step, good, error, collisions))
                collisions = 0
    return ForgettingRun(*map(np.array, zip(*records, strict=True)))


def _into_stairwells(world: World) -> Array:
    """A mask by [row, column, action]."""
    mask = np.zeros((*world.shape, 4), bool)
    for row, column, action in np.ndindex(mask.shape):
        if world.map[row][column] in ".S":
            mask[row, column, action] = world.move((row, column), action).collision
    if not mask.any():
        raise InvalidInputError("this world has no stairwell (X) to forget")
    return mask


def score(runs: Sequence[ForgettingRun], baseline: Sequence[ForgettingRun] | None = None) -> Score:
    """Means over seeds; with a `baseline`, of the difference from its run of the same seed."""
    values = _late_figures(runs) - (0 if baseline is None else _late_figures(baseline))
    return Score(*(mean_of(column) for column in values.T.tolist()))


def _late_figures(runs: Sequence[ForgettingRun]) -> Array:
    late = slice(CHECKPOINTS // 2, None)
    return np.array(
        [
            (
                each.stairwell_error[late].mean(),
                100 * each.good[late].mean(),
                each.collisions[late].sum(),
            )
            for each in runs
        ]
    )
