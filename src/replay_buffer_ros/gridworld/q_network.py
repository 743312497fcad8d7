"""Q-learning with a small neural network. Unlike a table, it forgets what it no longer sees."""

import random
from collections.abc import Mapping

import numpy as np

from replay_buffer_ros.gridworld.world import Cell, World
from replay_buffer_ros.store import Array

_HIDDEN = 64
_STEP_SIZE = 0.001
_VALUE_UNIT = 10  # keeps the network's outputs near 1
_TARGET_PERIOD = 100  # updates; without frozen targets the values diverge
_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.999


class QNetwork:
    """One-hot row and column, a ReLU layer, four values. Adam on the weighted squared TD error."""

    def __init__(self, world: World, chance: random.Random) -> None:
        self.epsilon = 1.0
        self._shape = world.shape
        self._chance = chance
        rows, columns = np.indices(world.shape).reshape(2, -1)
        self._inputs = np.hstack((np.eye(world.shape[0])[rows], np.eye(world.shape[1])[columns]))
        normal = np.random.default_rng(chance.getrandbits(64)).normal
        self._layers = [
            normal(0, 0.5, (sum(world.shape), _HIDDEN)),
            normal(0, 0.01, (_HIDDEN, 4)),
        ]
        self._moments = [np.zeros((2, *layer.shape)) for layer in self._layers]
        self._updates = 0
        self._evaluate()

    def _evaluate(self) -> None:
        # There are so few cells that one pass over all of them serves acting and the next batch.
        self._hidden = np.maximum(self._inputs @ self._layers[0], 0)
        #: By [row, column, action].
        self.q: Array = (_VALUE_UNIT * self._hidden @ self._layers[1]).reshape(*self._shape, 4)

    def act(self, cell: Cell) -> int:
        if self._chance.random() < self.epsilon:
            return self._chance.randrange(4)
        return int(self.q[cell].argmax())

    def learn(self, batch: Mapping[str, Array]) -> None:
        """Take one gradient step."""
        taken = (*batch["observation.state"].T, batch["action"])
        if self._updates % _TARGET_PERIOD == 0:
            self._target_values = self.q.max(-1)
        following = self._target_values[tuple(batch["next_observation.state"].T)]
        errors = self.q[taken] - batch["reward"] - batch["discount"] * following
        by_output = np.zeros_like(self.q)
        np.add.at(by_output, taken, batch["weight"] * errors / len(errors))
        by_output = by_output.reshape(-1, 4)
        by_hidden = by_output @ self._layers[1].T * (self._hidden > 0)
        self._descend([self._inputs.T @ by_hidden, self._hidden.T @ by_output])
        self._evaluate()

    def _descend(self, gradients: list[Array]) -> None:
        self._updates += 1
        debias = (1 - _SQUARE_MOMENTUM**self._updates) ** 0.5 / (1 - _MOMENTUM**self._updates)
        for layer, (mean, square), gradient in zip(
            self._layers, self._moments, gradients, strict=True
        ):
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _SQUARE_MOMENTUM) * (gradient**2 - square)
            layer -= _STEP_SIZE * debias * mean / (np.sqrt(square) + 1e-8)
