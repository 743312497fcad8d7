"""A replay buffer class for the off-policy algorithms of Stable-Baselines3."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from replay_buffer_ros.checks import check_choice, check_count
from replay_buffer_ros.errors import InvalidInputError, needing_extra
from replay_buffer_ros.paths import PathLike, full_path
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.sampler import Sampler
from replay_buffer_ros.store import MAX_BUFFERS, ReplayBuffer, read_manifest

with needing_extra("sb3"):
    from stable_baselines3.common import buffers as sb3
    from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples

    from replay_buffer_ros.adapters.spaces import Columns

_SETTINGS = ("rare", "retention", "max_bytes", "min_free_bytes", "provenance")
logger = logging.getLogger(__name__)


class DiskReplayBuffer(sb3.ReplayBuffer):  # type: ignore[misc]
    """Pass it as `replay_buffer_class`, and the arguments below as `replay_buffer_kwargs`.

    A buffer has one open episode, so each environment writes its own: `path/env-0` and so on.
    No step waits in memory for its episode to end, and batches are drawn from all of them.

    Args:
        path: A new directory, or that of an earlier run to continue.
        n_steps: The length of the returns.
        gamma: The model's discount; needed if `n_steps` is over 1.
        events: Keys of `info` that flag an event while they are true.
        **settings: `rare`, `retention`, `provenance`, and for each environment `max_bytes` and
            `min_free_bytes`, as for `ReplayBuffer.create`.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,  # every observation is stored once anyway
        *,
        path: PathLike | None = None,
        n_steps: int = 1,
        gamma: float | None = None,
        events: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        if path is None:
            raise InvalidInputError("say where to store steps: replay_buffer_kwargs={'path': ...}")
        if n_steps != 1 and gamma is None:
            raise InvalidInputError("n_steps needs the model's gamma in replay_buffer_kwargs too")
        for key in settings:
            check_choice("key in replay_buffer_kwargs", key, _SETTINGS)
        per_env = max(buffer_size // check_count("n_envs", n_envs, 1, MAX_BUFFERS), 1)
        # The direct parent would allocate the arrays that the disk replaces.
        sb3.BaseBuffer.__init__(self, per_env, observation_space, action_space, device, n_envs)
        self.handle_timeout_termination = True
        self.paths = [full_path(path) / f"env-{number}" for number in range(n_envs)]
        self._columns = Columns(observation_space, action_space)
        self._events = [events] if isinstance(events, str) else list(events)
        self._settings = {"capacity": per_env, **settings}
        # The model's seed has just gone into NumPy's global generator.
        seed = int(np.random.randint(1 << 31))  # noqa: NPY002
        self._options: dict[str, Any] = {"n_step": n_steps, "gamma": gamma, "seed": seed}
        Options.parse(self._options)
        self._was_opened = False
        self._buffers: list[ReplayBuffer] = []
        self._samplers: dict[Any, Sampler] = {}  # by the VecNormalize that scales their rewards
        # For each environment, the observation that would continue its episode.
        self._awaited: list[list[bytes] | None] = []

    @property
    def buffers(self) -> list[ReplayBuffer]:
        """Opened on first use, so that loading a model only to act with it touches no file."""
        if not self._buffers:
            self._open()
        return self._buffers

    def _open(self) -> None:
        if self._was_opened:
            for path in self.paths:  # or a lost directory would quietly become an empty buffer
                read_manifest(path)
        definitions = {"source": "Stable-Baselines3", "n_envs": self.n_envs}
        with ExitStack() as on_failure:
            buffers = [
                on_failure.enter_context(self._columns.open(path, definitions, **self._settings))
                for path in self.paths
            ]
            for buffer in buffers:
                buffer.declare_events(self._events)
            on_failure.pop_all()
        if earlier := sum(map(len, buffers)):
            logger.warning("continuing with the %d steps in %s", earlier, self.paths[0].parent)
        self._buffers, self._awaited, self._was_opened = buffers, [None] * self.n_envs, True
        self._samplers = {}

    def add(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Sequence[Any]
    ) -> None:
        starts, ends = self._columns.observation(obs), self._columns.observation(next_obs)
        actions = np.reshape(action, (self.n_envs, *self.action_space.shape))
        for env, (buffer, info) in enumerate(zip(self.buffers, infos, strict=True)):
            start = {name: values[env] for name, values in starts.items()}
            end = {name: values[env] for name, values in ends.items()}
            # `learn` and `set_env` reset the environments without telling the buffer.
            if self._awaited[env] != [each.tobytes() for each in start.values()]:
                buffer.start_episode(start)
            self._awaited[env] = None
            ended = bool(done[env])
            timed_out = ended and bool(info.get("TimeLimit.truncated"))
            events = [name for name in self._events if info.get(name)]
            terminated = ended and not timed_out
            buffer.add(actions[env], float(reward[env]), end, terminated, timed_out, events)
            if not ended:
                self._awaited[env] = [each.tobytes() for each in end.values()]

    def sample(self, batch_size: int, env: Any = None) -> Any:
        batch = self._draw(batch_size, env)
        actions = batch["action"].astype(self._maybe_cast_dtype(batch["action"].dtype), copy=False)
        kind = DictReplayBufferSamples if isinstance(self.obs_shape, dict) else ReplayBufferSamples
        return kind(
            self._observations(batch, "observation", env),
            self._tensor(actions.reshape(-1, self.action_dim)),
            self._observations(batch, "next_observation", env),
            self._tensor(batch["terminated"][:, None].astype(np.float32)),
            self._tensor(batch["reward"][:, None]),
            # None leaves the discount to the model, whose gamma need not be known here.
            self._tensor(batch["discount"][:, None]) if self._options["n_step"] > 1 else None,
        )

    def _draw(self, batch_size: int, env: Any) -> Batch:
        """VecNormalize clips rewards, so it must see each one before a return adds them up."""
        buffers = self.buffers
        stepwise = env if self._options["n_step"] > 1 else None
        if stepwise not in self._samplers:

            def normalized(steps: Batch) -> Any:
                return self._normalize_reward(steps["reward"], stepwise)

            reward_fn = None if stepwise is None else normalized
            self._samplers[stepwise] = Sampler(buffers, reward_fn=reward_fn, **self._options)
        batch = self._samplers[stepwise].sample(batch_size)
        if stepwise is None:
            batch["reward"] = self._normalize_reward(batch["reward"], env)
        return batch

    def _observations(self, batch: Batch, prefix: str, env: Any) -> Any:
        if not isinstance(self.obs_shape, dict):
            values = batch[f"{prefix}.state"].reshape(-1, *self.obs_shape)
            return self._tensor(self._normalize_obs(values, env))
        parts = {
            key: batch[f"{prefix}.{key}"].reshape(-1, *shape)
            for key, shape in self.obs_shape.items()
        }
        return {key: self._tensor(each) for key, each in self._normalize_obs(parts, env).items()}

    def _tensor(self, array: Any) -> Any:
        return self.to_torch(array, copy=False)  # a batch belongs to its caller

    def size(self) -> int:
        """Steps for each environment, which is how Stable-Baselines3 counts."""
        return sum(map(len, self.buffers)) // int(self.n_envs)

    def reset(self) -> None:
        raise InvalidInputError("recorded steps are never erased; use a new path to start afresh")

    def close(self) -> None:
        """Commit and release the buffers. They are opened again when needed."""
        buffers, self._buffers, self._samplers = self._buffers, [], {}
        for buffer in buffers:
            buffer.close()

    def __getstate__(self) -> dict[str, Any]:
        """`save_replay_buffer` writes only a pointer: the steps are on disk already."""
        for buffer in self._buffers:
            buffer.flush()
        return self.__dict__ | {"_buffers": [], "_samplers": {}}
