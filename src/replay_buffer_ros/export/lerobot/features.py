"""The buffer's columns under LeRobot's names, types and shapes."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.lerobot.pictures import Picture
from replay_buffer_ros.store import Array, Schema, component_names

_STATE, _ENVIRONMENT = "state", "environment_state"
_MAX_AXES = 5
_NARROWEST = 2  # LeRobot loads a vector of one number without its axis, which its policies need
# LeRobot's learners stop bootstrapping at `next.done`, so a timeout must not set it.
_RENAMED = {"reward": "next.reward", "terminated": "next.done", "truncated": "next.truncated"}
_RENAMED |= {name: f"source.{name}" for name in ("id", "buffer", "episode", "step")}
_log = logging.getLogger(__name__)


class Features:
    """LeRobot's policies read `state`, and cameras or else `environment_state`, and no more."""

    def __init__(
        self, schemas: Sequence[Schema], pictures: Mapping[str, Picture], blank_state: bool
    ) -> None:
        observation = schemas[0].observation
        keys = {
            name: f"observation.images.{name.removeprefix('images.')}"
            if name in pictures
            else f"observation.{name}"
            for name in observation
        }
        if len(set(keys.values())) < len(keys):
            twice = max(keys.values(), key=list(keys.values()).count)
            raise InvalidInputError(f"two observations would both become LeRobot's {twice!r}")
        self._renamed = _RENAMED | {f"observation.{name}": key for name, key in keys.items()}
        #: Each image feature's column in the buffer, and how it is shown.
        self.pictures = {keys[n]: (f"observation/{n}", each) for n, each in pictures.items()}

        numeric = [name for name in observation if name not in pictures]
        self._joined = {_STATE: [name for name in numeric if len(observation[name].shape) < 2]}
        if not pictures:
            self._joined[_ENVIRONMENT] = [name for name in numeric if name != _STATE] or numeric
        self._joined = {key: names for key, names in self._joined.items() if key not in numeric}
        if pictures and self._joined.get(_STATE) == [] and not blank_state:
            del self._joined[_STATE]
            _log.warning("there is no state, which LeRobot's policies need; see --blank-state")
        self._names = {
            column.replace("/", ".", 1): _agreed_names(schemas, column)
            for column, field in schemas[0].values.items()
            if len(field.shape) < 2 and column != "reward"
        }
        for key, names in self._joined.items():
            known = [
                f"{name}.{each}"
                for name in names
                for each in _agreed_names(schemas, f"observation/{name}")
            ]
            unused = [f"unused.{n}" for n in range(_NARROWEST - len(known))]
            self._names[f"observation.{key}"] = known + unused

    def __call__(self, columns: dict[str, Array]) -> dict[str, Array]:
        features = {self._renamed.get(name, name): values for name, values in columns.items()}
        count = len(features["action"])
        for key, names in self._joined.items():
            parts = [columns[f"observation.{name}"].reshape(count, -1) for name in names]
            unused = np.zeros((count, max(_NARROWEST - sum(each.shape[1] for each in parts), 0)))
            joined = np.hstack([*parts, unused], dtype="f4", casting="unsafe")
            features[f"observation.{key}"] = joined
        for key, (_, picture) in self.pictures.items():
            features[key] = picture(features[key])
        return {key: v[:, 0] if v.shape[1:] == (1,) else v for key, v in features.items()}

    def describe(self, key: str, values: Array) -> dict[str, Any]:
        """The feature's entry in `meta/info.json`."""
        shape = list(values.shape[1:]) or [1]
        if len(shape) > _MAX_AXES:
            raise InvalidInputError(
                f"{key} has {len(shape)} axes; LeRobot takes at most {_MAX_AXES}"
            )
        if key in self.pictures:
            names, info = ["height", "width", "channels"], self.pictures[key][1].info
            return {"dtype": "image", "shape": shape, "names": names, "info": info}
        return {"dtype": values.dtype.name, "shape": shape, "names": self._names.get(key)}


def _agreed_names(schemas: Sequence[Schema], column: str) -> list[str]:
    """Where buffers differ, an index claims less than either's name would."""
    names = zip(*(component_names(schema, column) for schema in schemas), strict=True)
    return [each[0] if len(set(each)) == 1 else str(index) for index, each in enumerate(names)]
