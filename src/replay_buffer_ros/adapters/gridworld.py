"""The gridworlds as Gymnasium environments. Importing this registers Cliff-v0 and Ward-v0."""

import random
from typing import Any

import numpy as np

from replay_buffer_ros.checks import check_choice
from replay_buffer_ros.errors import InvalidInputError, needing_extra
from replay_buffer_ros.gridworld.world import MOVES, World, load_world
from replay_buffer_ros.store import Array

with needing_extra("gymnasium"):
    import gymnasium
    from gymnasium import spaces


class GridworldEnv(gymnasium.Env[Array, Any]):
    """The state is [row, column]; actions 0-3 are up, right, down, left.

    `world` is "cliff", "ward", a world file or a `World`. `info["collision"]` flags a stairwell.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 10}  # noqa: RUF012 (Gymnasium's API)

    def __init__(self, world: str | World = "cliff", render_mode: str | None = None) -> None:
        if render_mode is not None:
            check_choice("render_mode", render_mode, self.metadata["render_modes"])
        self.world = world if isinstance(world, World) else load_world(str(world))
        self.render_mode = render_mode
        # Gymnasium's checker objects to a bound of zero width, as a corridor would have.
        last = np.maximum(np.subtract(self.world.shape, 1), 1).astype(np.float32)
        self.observation_space = spaces.Box(np.zeros_like(last), last)
        self.action_space = spaces.Discrete(len(MOVES))
        self._cell, self._steps = self.world.start, 0
        self._chance = random.Random()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._chance.seed(int(self.np_random.integers(1 << 63)))
        self._cell, self._steps = self.world.start, 0
        return np.array(self._cell, np.float32), {"collision": False}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if getattr(action, "shape", ()) or action not in (0, 1, 2, 3):
            raise InvalidInputError(f"an action is one whole number from 0 to 3, not {action!r}")
        cell, reward, terminated, collision = self.world.step(self._cell, int(action), self._chance)
        self._cell, self._steps = cell, self._steps + 1
        truncated = self._steps >= self.world.max_steps and not terminated
        info = {"collision": collision}
        return np.array(cell, np.float32), float(reward), terminated, truncated, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        rows = [list(row) for row in self.world.map]
        rows[self._cell[0]][self._cell[1]] = "R"
        return "\n".join(map("".join, rows))


for _name in ("cliff", "ward"):
    gymnasium.register(f"{_name.title()}-v0", f"{__name__}:GridworldEnv", kwargs={"world": _name})
