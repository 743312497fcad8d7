"""Tabular Q-learning from minibatches."""

import random
from collections.abc import Mapping

import numpy as np

from replay_buffer_ros.gridworld.world import Cell, World
from replay_buffer_ros.store import Array


class QLearner:
    def __init__(
        self, world: World, chance: random.Random, step_size: float = 0.5, epsilon: float = 0.1
    ) -> None:
        self.world = world
        self._chance = chance
        self._step_size = step_size
        self._epsilon = epsilon
        # Lists, because single elements of an array are slow.
        self._q = np.zeros((*world.shape, 4)).tolist()

    def act(self, cell: Cell) -> int:
        """Epsilon-greedy, with ties broken at random."""
        if self._chance.random() < self._epsilon:
            return self._chance.randrange(4)
        values = self._q[cell[0]][cell[1]]
        best = max(values)
        return self._chance.choice([action for action in range(4) if values[action] == best])

    def update(
        self,
        cell: Cell,
        action: int,
        reward: float,
        following: Cell,
        discount: float,
        weight: float,
    ) -> None:
        values = self._q[cell[0]][cell[1]]
        target = reward + discount * max(self._q[following[0]][following[1]])
        values[action] += min(1, self._step_size * weight) * (target - values[action])

    def learn(self, batch: Mapping[str, Array]) -> None:
        """Update on each of a batch's transitions in turn."""
        columns = (
            batch["observation.state"].astype(int),
            batch["action"].astype(int).ravel(),
            batch["reward"],
            batch["next_observation.state"].astype(int),
            batch["discount"],
            batch["weight"],
        )
        for transition in zip(*(column.tolist() for column in columns), strict=True):
            self.update(*transition)

    def policy(self) -> Array:
        greedy: Array = np.argmax(self._q, axis=-1)
        return greedy

    def value(self) -> float:
        """The greedy policy's exact value from the start."""
        return self.world.value(self.policy())
