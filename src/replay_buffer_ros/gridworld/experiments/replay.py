"""How soon tabular Q-learning finds a good policy, by ring capacity and updates per step."""

import math
import random
import statistics
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from replay_buffer_ros.gridworld.experiments.estimates import Estimate, mean_of
from replay_buffer_ros.gridworld.experiments.recording import play_episode, scratch_buffer
from replay_buffer_ros.gridworld.q_learning import QLearner
from replay_buffer_ros.gridworld.world import World
from replay_buffer_ros.sampling.sampler import Sampler
from replay_buffer_ros.store import Array


class ReplayArm(NamedTuple):
    capacity: int | None  # None: every update is on the newest transition
    updates: int  # after each step

    def __str__(self) -> str:
        return f"{self.capacity or 'none'}, {self.updates}"


ARMS = (
    ReplayArm(None, 1),
    ReplayArm(None, 8),
    *(ReplayArm(capacity, updates) for updates in (1, 8) for capacity in (50, 500, 5000)),
)


class ReplayRun(NamedTuple):
    """One seed. Each array has a value for the end of each episode."""

    good: Array  # whether the greedy policy is good
    steps: Array  # taken so far

    @property
    def first_good(self) -> int:
        """Episodes count from 1. Only for a run that was ever good."""
        return int(self.good.argmax()) + 1

    @property
    def stays_good_from(self) -> int:
        """The episode after the last bad one. Only for a run that ends good."""
        return int(np.flatnonzero(~self.good).max(initial=-1)) + 2


class ReplaySummary(NamedTuple):
    seeds: int
    reached: int  # the next four are over these seeds
    first_good: Estimate
    median_first_good: float
    steps: float
    updates: float
    good_at_end: int  # and the next is over these
    stays_good_from: float


def run(world: World, arm: ReplayArm, seed: int, episodes: int) -> ReplayRun:
    chance, enough = random.Random(seed), world.good_value()
    learner = QLearner(world, chance)
    good, steps = np.zeros(episodes, bool), np.zeros(episodes, int)
    memory = scratch_buffer(capacity=arm.capacity, rare=False) if arm.capacity else nullcontext()
    with memory as buffer:
        sampler = None if buffer is None else Sampler(buffer, seed=seed, gamma=world.gamma)
        for episode in range(episodes):
            for cell, action, outcome in play_episode(world, learner.act, chance, buffer):
                steps[episode] += 1
                if sampler is not None:
                    learner.learn(sampler.sample(arm.updates))
                    continue
                discount = 0 if outcome.terminated else world.gamma
                for _ in range(arm.updates):
                    learner.update(cell, action, outcome.reward, outcome.cell, discount, 1)
            good[episode] = learner.value() >= enough
    return ReplayRun(good, steps.cumsum())


def summarise(arm: ReplayArm, runs: Sequence[ReplayRun]) -> ReplaySummary:
    reached = [each for each in runs if each.good.any()]
    ended_good = [each for each in runs if each.good[-1]]
    firsts = [each.first_good for each in reached]
    steps = mean_of(int(each.steps[each.first_good - 1]) for each in reached).value
    return ReplaySummary(
        seeds=len(runs),
        reached=len(reached),
        first_good=mean_of(firsts),
        median_first_good=statistics.median(firsts) if firsts else math.nan,
        steps=steps,
        updates=steps * arm.updates,
        good_at_end=len(ended_good),
        stays_good_from=mean_of(each.stays_good_from for each in ended_good).value,
    )
