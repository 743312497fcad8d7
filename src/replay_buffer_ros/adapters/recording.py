"""Record a Gymnasium environment."""

from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

from replay_buffer_ros.adapters.spaces import Columns
from replay_buffer_ros.errors import InvalidInputError, needing_extra
from replay_buffer_ros.paths import PathLike, full_path
from replay_buffer_ros.store import ReplayBuffer

with needing_extra("gymnasium"):
    import gymnasium
    from gymnasium.utils import RecordConstructorArgs


class RecordToBuffer(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Stores each step before `step` returns, and changes nothing that the agent sees.

    Args:
        env: One environment. In a vector, wrap each with a path of its own.
        path: A new buffer, or one with the same spaces and definitions to append to.
        events: Keys of `info` that flag an event while they are true.
        definitions: What the values mean. The environment's id is added.
        **settings: `capacity`, `rare`, `provenance` and others, as for `ReplayBuffer.create`.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        path: PathLike,
        *,
        events: Sequence[str] = (),
        definitions: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InvalidInputError(
                f"expected one gymnasium.Env, not a {type(env).__name__}; in a vector, wrap each "
                "environment with a path of its own"
            )
        RecordConstructorArgs.__init__(
            self, path=path, events=events, definitions=definitions, **settings
        )
        super().__init__(env)
        self._path = full_path(path)
        self._columns = Columns(env.observation_space, env.action_space)
        self._events = [events] if isinstance(events, str) else list(events)
        self._definitions = {"environment": env.spec and env.spec.id, **(definitions or {})}
        self._settings = settings
        self._buffer: ReplayBuffer | None = None
        self._in_episode = False

    @property
    def buffer(self) -> ReplayBuffer:
        """Opened on first use, as Gymnasium builds spare environments just to see their spaces."""
        if self._buffer is None:
            self._buffer = self._columns.open(self._path, self._definitions, **self._settings)
            self._buffer.declare_events(self._events)
        return self._buffer

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        buffer, self._in_episode = self.buffer, False
        observation, info = self.env.reset(seed=seed, options=options)
        buffer.start_episode(self._columns.observation(observation))
        self._in_episode = True
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self._in_episode:
            raise InvalidInputError(
                "no episode is open: call reset() first, and put any Autoreset wrapper outside"
            )
        taken = self._columns.action(action)
        # If this step fails, the next one must not be joined to the state before it.
        self._in_episode = False
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        self.buffer.add(
            taken,
            reward,  # type: ignore[arg-type]
            self._columns.observation(observation),
            terminated,
            truncated,
            [name for name in self._events if info.get(name)],
        )
        self._in_episode = not (terminated or truncated)
        return result

    def close(self) -> None:
        buffer, self._buffer, self._in_episode = self._buffer, None, False
        try:
            if buffer is not None:
                buffer.close()
        finally:
            super().close()
