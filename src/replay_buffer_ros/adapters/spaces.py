"""Gymnasium spaces as a buffer's columns."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from replay_buffer_ros.errors import InvalidInputError, needing_extra
from replay_buffer_ros.store import (
    Array,
    FieldSpec,
    ReplayBuffer,
    Schema,
    differences,
    metadata,
    read_manifest,
)

with needing_extra("gymnasium"):
    from gymnasium import spaces

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_Keys = tuple[str | int, ...]


class Columns:
    """An observation is named `state`, or by its keys: `arm.angle`, or `state.0` in a Tuple."""

    def __init__(self, observation: spaces.Space[Any], action: spaces.Space[Any]) -> None:
        prefix = () if isinstance(observation, spaces.Dict) else ("state",)
        self._keys: dict[str, _Keys] = {}
        self._specs: dict[str, FieldSpec] = {}
        for keys, spec in _leaves("observation", observation):
            name = ".".join(map(str, prefix + keys))
            if name in self._keys:
                raise InvalidInputError(f"two parts of the observation are both named {name!r}")
            self._keys[name], self._specs[name] = keys, spec
        [(nested, self._action_spec), *_] = _leaves("action", action)
        self._nested_action = action if nested else None
        if nested:  # a buffer has one action column
            [(_, self._action_spec)] = _leaves("action", spaces.flatten_space(action))
        self._schema = Schema.parse(self._specs, self._action_spec)

    def observation(self, value: Any) -> dict[str, Any]:
        return {name: reduce(getitem, keys, value) for name, keys in self._keys.items()}

    def action(self, value: Any) -> Array:
        """Return a checked copy, since an environment may change its argument."""
        if self._nested_action is not None:
            value = spaces.flatten(self._nested_action, value)
        return self._schema.action.coerce("action", value).copy()

    def open(self, path: Path, definitions: Mapping[str, Any], **settings: Any) -> ReplayBuffer:
        """Create a buffer, or append to one with the same columns and definitions."""
        if not (path / metadata.NAME).exists():
            return ReplayBuffer.create(
                path, self._specs, self._action_spec, definitions=definitions, **settings
            )
        stored: dict[str, Any] = read_manifest(path).schema.to_json() | {"definitions": {}}
        if changed := differences(stored, self._schema.to_json()):
            raise InvalidInputError(
                f"{path} holds other columns: {'; '.join(changed)}. Use a new path"
            )
        # Without a provenance of its own, this run would be filed under the last run's.
        settings.setdefault("provenance", {})
        return ReplayBuffer.open(path, "a", definitions=definitions, **settings)


def _leaves(
    what: str, space: spaces.Space[Any], keys: _Keys = ()
) -> Iterator[tuple[_Keys, FieldSpec]]:
    if isinstance(space, _ARRAYS):
        yield keys, (str(space.dtype), space.shape or ())
    elif isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from _leaves(what, part, (*keys, key))
    else:
        raise InvalidInputError(
            f"the {what} space holds a {type(space).__name__}, which is not an array of one "
            f"shape; convert it with gymnasium.wrappers.Transform{what.title()}"
        )
