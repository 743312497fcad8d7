"""A gridworld's rules, and the exact value of a policy in it."""

import random
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from replay_buffer_ros.checks import check_choice, check_count, check_number
from replay_buffer_ros.errors import InvalidInputError, NotFoundError, suggest
from replay_buffer_ros.share import share_directory
from replay_buffer_ros.store import Array

Cell = tuple[int, int]  # row and column, from the top left
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
ARROWS = "^>v<"
MAX_CELLS = 1024


class Move(NamedTuple):
    cell: Cell
    reward: float
    terminated: bool
    collision: bool


@dataclass(frozen=True)
class World:
    """config/worlds/cliff.yaml explains the fields."""

    map: tuple[str, ...]
    gamma: float = 0.99
    slip: float = 0.0
    step_reward: float = -1.0
    goal_reward: float = 10.0
    stairwell_reward: float = -100.0
    stairwell_ends: bool = False
    max_steps: int = 200
    good: float | None = None

    def __post_init__(self) -> None:
        cells = "".join(self.map)
        if len(set(map(len, self.map))) != 1 or cells.count("S") != 1 or set(cells) - set("SGX#."):
            raise InvalidInputError("the map must be a rectangle of . # X G with exactly one S")
        check_count("the number of cells", len(cells), most=MAX_CELLS)
        check_count("max_steps", self.max_steps, 1)
        check_number("gamma", self.gamma, 0, 0.9999)
        check_number("slip", self.slip, 0, 1)
        for name in ("step_reward", "goal_reward", "stairwell_reward", "good"):
            check_number(name, getattr(self, name) or 0, -1e9, 1e9)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.map), len(self.map[0])

    @cached_property
    def start(self) -> Cell:
        return divmod("".join(self.map).index("S"), self.shape[1])

    def move(self, cell: Cell, direction: int) -> Move:
        """What happens when the robot really goes in that direction."""
        row, column = cell[0] + MOVES[direction][0], cell[1] + MOVES[direction][1]
        inside = 0 <= row < len(self.map) and 0 <= column < len(self.map[0])
        match self.map[row][column] if inside else "#":
            case "#":
                return Move(cell, self.step_reward, False, False)
            case "G":
                return Move((row, column), self.step_reward + self.goal_reward, True, False)
            case "X":
                landing = (row, column) if self.stairwell_ends else self.start
                return Move(landing, self.stairwell_reward, self.stairwell_ends, True)
            case _:
                return Move((row, column), self.step_reward, False, False)

    def directions(self, action: int) -> list[tuple[int, float]]:
        """Where an action may go, with the probabilities."""
        sideways = [((action + turn) % 4, self.slip / 2) for turn in (1, -1) if self.slip]
        return [(action, 1 - self.slip), *sideways]

    def step(self, cell: Cell, action: int, chance: random.Random) -> Move:
        if self.slip:
            action = chance.choices(*zip(*self.directions(action), strict=True))[0]
        return self.move(cell, action)

    @cached_property
    def model(self) -> tuple[Array, Array]:
        """Expected reward by [cell, action], and the chance to go on by [cell, action, cell]."""
        count, width = self.shape[0] * self.shape[1], self.shape[1]
        rewards, onward = np.zeros((count, 4)), np.zeros((count, 4, count))
        for index, action in np.ndindex(count, 4):
            for direction, chance in self.directions(action):
                outcome = self.move(divmod(index, width), direction)
                rewards[index, action] += chance * outcome.reward
                if not outcome.terminated:
                    onward[index, action, outcome.cell[0] * width + outcome.cell[1]] += chance
        return rewards, onward

    def value(self, policy: Array) -> float:
        """The exact value from the start of a policy: an action for each [row, column]."""
        return float(self._values(policy).reshape(self.shape)[self.start])

    def _values(self, policy: Array) -> Array:
        rewards, onward = self.model
        chosen = np.arange(len(rewards)), policy.ravel()
        return np.linalg.solve(np.eye(len(rewards)) - self.gamma * onward[chosen], rewards[chosen])

    @cached_property
    def optimal_q(self) -> Array:
        """The true action values by [row, column, action], from policy iteration."""
        rewards, onward = self.model
        q = rewards
        while True:
            values = self._values(q.argmax(1))
            q = rewards + self.gamma * onward @ values
            if np.allclose(q.max(1), values, rtol=1e-9):
                return q.reshape(*self.shape, 4)

    def good_value(self) -> float:
        if self.good is None:
            raise InvalidInputError("this world sets no `good`, the value that a policy must reach")
        return self.good

    def draw(self, policy: Array) -> str:
        return "\n".join(
            " ".join(
                ARROWS[action] if kind in ".S" else kind for kind, action in zip(*row, strict=True)
            )
            for row in zip(self.map, policy, strict=True)
        )


def load_world(name: str) -> World:
    """Load "cliff", "ward" or the world file at that path."""
    shipped = {path.stem: path for path in (share_directory() / "config/worlds").glob("*.yaml")}
    path = shipped.get(name, Path(name).expanduser())
    if not path.is_file():
        raise NotFoundError(f"{name!r} is neither a world nor a file; {suggest(name, shipped)}")
    try:
        given: dict[str, Any] = dict(YAML(typ="safe").load(path))
        for key in given:
            check_choice("key", key, (each.name for each in fields(World)))
        rows = given.pop("map", "")
        return World(tuple(rows.split() if isinstance(rows, str) else rows), **given)
    except (YAMLError, TypeError, ValueError) as error:
        raise InvalidInputError(f"{path} is not a world: {' '.join(str(error).split())}") from None
