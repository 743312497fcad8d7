"""The data that every contender stores."""

from dataclasses import dataclass

import numpy as np

from replay_buffer_ros import ReplayBuffer


@dataclass(frozen=True)
class Workload:
    observation: dict  # name -> (dtype, shape)
    capacity: int
    action_size: int = 8
    episode_length: int = 1000

    def episodes(self):
        """Yield the observations (T+1), actions and rewards of enough episodes to fill it."""
        random, steps = np.random.default_rng(0), self.episode_length
        observations = {
            name: random.integers(256, size=(steps + 1, *shape), dtype=np.uint8)
            if dtype == "uint8"
            else random.normal(size=(steps + 1, *shape)).astype(dtype)
            for name, (dtype, shape) in self.observation.items()
        }
        for _ in range(self.capacity // steps):
            actions = random.normal(size=(steps, self.action_size)).astype(np.float32)
            yield observations, actions, random.normal(size=steps).astype(np.float32)

    def fill(self, path, events=None, **settings):
        """Return a full buffer, still open for writing."""
        action = ("float32", (self.action_size,))
        settings = {"capacity": self.capacity} | settings
        buffer = ReplayBuffer.create(path, self.observation, action, **settings)
        for episode in self.episodes():
            buffer.add_episode(*episode, terminated=True, events=events)
        buffer.flush()
        return buffer

    def transitions(self):
        """Yield the same episodes as flat columns, with both observations."""
        for observations, actions, rewards in self.episodes():
            yield {
                **{name: values[:-1] for name, values in observations.items()},
                **{f"next_{name}": values[1:] for name, values in observations.items()},
                "act": actions,
                "rew": rewards,
                "done": np.arange(len(rewards)) == len(rewards) - 1,
            }


VECTOR = Workload({"state": ("float32", (64,))}, 1_000_000)
PIXELS = Workload({"image": ("uint8", (64, 64, 3)), "state": ("float32", (16,))}, 100_000)
