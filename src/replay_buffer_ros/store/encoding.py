"""Check the arguments of `add` and `add_episode`, and turn them into columns."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from replay_buffer_ros.cores import on_all_cores
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store.format.camera import Camera
from replay_buffer_ros.store.format.field import Array, Field
from replay_buffer_ros.store.format.schema import REWARD, Schema

_float32 = struct.Struct("<f").pack
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Encoder:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._observation = _labelled("observation", schema.observation)
        self._extras = _labelled("extra", schema.extras)
        # An episode's first row has no action, reward or extras.
        self._blanks = [
            bytes(field.nbytes) for field in list(schema.values.values())[len(self._observation) :]
        ]

    def opening(self, observation: Mapping[str, ArrayLike]) -> list[bytes]:
        return _encode("observation", self._observation, observation) + self._blanks

    def transition(
        self,
        action: ArrayLike,
        reward: ArrayLike | None,
        observation: Mapping[str, ArrayLike],
        extras: Mapping[str, ArrayLike] | None,
    ) -> list[bytes]:
        values = _encode("observation", self._observation, observation)
        values.append(self._schema.action.encode("action", action))
        if type(reward) is float and abs(reward) <= _FLOAT32_MAX and self._schema.has_reward:
            values.append(_float32(reward))
        elif (rewards := self._rewards(reward, None)) is not None:
            values.append(rewards.tobytes())
        if extras or self._extras:
            values += _encode("extras", self._extras, extras or {})
        return values

    def episode(
        self,
        observations: Mapping[str, ArrayLike],
        actions: ArrayLike,
        rewards: ArrayLike | None,
        extras: Mapping[str, ArrayLike] | None,
    ) -> tuple[dict[str, Array], list[list[bytes]]]:
        """Return T+1 rows of each of the user's columns, and apart from them the encoded ones."""
        steps = len(actions) if hasattr(actions, "__len__") else 0  # type: ignore[arg-type]
        if not steps:
            raise InvalidInputError("an episode needs a sequence of at least one action")
        extras = extras or {}
        _check_names("observations", self._observation, observations)
        _check_names("extras", self._extras, extras)
        led_here = {"action": self._schema.action.coerce("actions", actions, steps)}
        if (checked := self._rewards(rewards, steps)) is not None:
            led_here["reward"] = checked
        for name, label, field in self._extras:
            led_here[f"extra/{name}"] = field.coerce(label, extras[name], steps)
        columns = {
            name: np.concatenate((np.zeros_like(column[:1]), column))
            for name, column in led_here.items()
        }
        frames = []
        for name, label, field in self._observation:
            path, given = f"observation/{name}", observations[name]
            what = f"{label} (one row more than the {steps} actions)"
            if not isinstance(field, Camera):
                columns[path] = field.coerce(what, given, steps + 1)
            elif path in self._schema.encoded:
                frames.append(_frames(what, field, given, steps + 1))
            else:
                content = b"".join(_frames(what, field, given, steps + 1))
                columns[path] = np.frombuffer(content, field.dtype).reshape(-1, *field.shape)
        return columns, frames

    def _rewards(self, given: ArrayLike | None, rows: int | None) -> Array | None:
        if not self._schema.has_reward:
            if given is not None:
                raise InvalidInputError("this buffer has no reward column, so pass None")
            return None
        if given is None:
            raise InvalidInputError("reward is None; create the buffer with reward=False for that")
        rewards = REWARD.coerce("reward", given, rows)
        if not np.isfinite(rewards).all():
            raise InvalidInputError(
                f"reward must be finite, not {rewards[~np.isfinite(rewards)][0]}"
            )
        return rewards


def _frames(what: str, camera: Camera, given: Any, count: int) -> list[bytes]:
    if isinstance(given, bytes) or not hasattr(given, "__len__") or len(given) != count:
        raise InvalidInputError(f"{what} must be a sequence of {count} images")
    frames = [b""] * count

    def encode(at: int) -> None:
        frames[at] = camera.encode(f"image {at} of {what}", given[at])

    on_all_cores(encode, range(count))
    return frames


_Labelled = list[tuple[str, str, Field]]


def _labelled(what: str, fields: Mapping[str, Field]) -> _Labelled:
    return [(name, f"{what} {name!r}", field) for name, field in fields.items()]


def _encode(what: str, fields: _Labelled, given: Mapping[str, ArrayLike]) -> list[bytes]:
    try:
        if len(given) == len(fields):
            return [field.encode(label, given[name]) for name, label, field in fields]
    except (LookupError, TypeError):
        pass
    raise _wrong_names(what, fields, given)


def _check_names(what: str, fields: _Labelled, given: object) -> None:
    if not isinstance(given, Mapping) or set(given) != {name for name, _, _ in fields}:
        raise _wrong_names(what, fields, given)


def _wrong_names(what: str, fields: _Labelled, given: object) -> InvalidInputError:
    found = list(given) if isinstance(given, Mapping) else f"a {type(given).__name__}"
    names = [name for name, _, _ in fields]
    return InvalidInputError(f"{what} must be a mapping with the keys {names}, not {found}")
