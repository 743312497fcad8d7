"""Events and rewards that are computed from a step."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from replay_buffer_ros.config.expression import Expression, StepFunction, load_function
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.steps.pair import Step


class Computed:
    """The config's expressions and functions."""

    def __init__(self, config: Config) -> None:
        def load(expression: str | None, reference: str | None) -> StepFunction:
            if expression is None:
                return load_function(reference or "")
            return Expression(expression, config.observation, config.event_names)

        self._names = config.event_names
        self._events = {n: load(e.when, e.function) for n, e in config.computed_events.items()}
        reward = config.reward
        self._reward = (
            load(reward.expression, reward.function) if reward and not reward.topic else None
        )

    def add_events(self, step: Step) -> set[str]:
        """For a drop too, as far as its parts allow. Return the events that stay unknown."""
        unknown = set()
        for name, function in self._events.items():
            try:
                if self._evaluate(f"event {name!r}", function, step):
                    step.events[name] = step.end.at.key
            except UnusableError as error:
                step.problem = step.problem or error
                unknown.add(name)
        return unknown

    def add_reward(self, step: Step) -> None:
        if self._reward is not None:
            step.reward = self._evaluate("reward", self._reward, step)

    def _evaluate(self, what: str, function: StepFunction, step: Step) -> float:
        try:
            result = function(
                observation=_Arrays(step.start.observation),
                action=None if step.action is None else step.action.copy(),
                next_observation=_Arrays(step.end.observation),
                events={name: name in step.events for name in self._names},
            )
            value = float(np.asarray(result).item())
        except Exception as error:  # the user's code may raise anything
            raise UnusableError(
                f"{what} cannot be computed: {error!r}", "failed computation"
            ) from None
        if not math.isfinite(value):
            raise UnusableError(f"{what} came out as {value}", "failed computation")
        return value


class _Arrays(Mapping[str, Any]):
    """An observation, read-only. A frame is decoded only if it is asked for."""

    def __init__(self, observation: Mapping[str, Any]) -> None:
        self._observation = observation

    def __getitem__(self, name: str) -> Any:
        return np.broadcast_to(value := self._observation[name], value.shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self._observation)

    def __len__(self) -> int:
        return len(self._observation)
