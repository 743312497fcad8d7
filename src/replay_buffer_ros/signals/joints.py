"""Read joint values by name, from as many messages as it takes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from replay_buffer_ros.config.field_paths import FieldPath, field_names, type_name
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.fields import numbers
from replay_buffer_ros.store import Array

JOINT_TYPES = ("JointState", "JointTrajectory", "JointJog")
_DEFAULT_PATHS = {
    "JointState": [FieldPath("position")],
    "JointTrajectory": [FieldPath("points[0].positions")],
}


class Joints:
    """The joints of one signal: those of the config, or else those that are first read."""

    def __init__(self, names: list[str] | None) -> None:
        self.names = names
        self._given = names is not None

    def read(self, paths: Sequence[FieldPath], newest: Any, older: Iterable[Any]) -> Array:
        paths = paths or _DEFAULT_PATHS.get(type_name(newest), [])
        if self.names is None:
            older = list(older)
            self.names = sorted({n for each in (newest, *older) for n in _names(each)}) or None
        if not paths:
            raise UnusableError(f"give the fields of {type_name(newest)} that hold joint values")
        if self.names is None:  # no names, so the order is all there is
            return np.concatenate([numbers(path.get(newest)) for path in paths])
        if not self._given and (new := set(_names(newest)) - set(self.names)):
            raise UnusableError(f"joints {sorted(new)} are new; list those to store under joints")
        found: dict[str, list[Any]] = {}
        message, rest = newest, iter(older)
        while message is not None:
            names = _names(message)
            if any(name in self.names and name not in found for name in names):
                columns = [numbers(path.get(message)) for path in paths]
                for path, column in zip(paths, columns, strict=True):
                    if len(column) != len(names):
                        raise UnusableError(
                            f"{path.text} has {len(column)} values for {len(names)} joints"
                        )
                found = dict(zip(names, np.array(columns).T, strict=True)) | found
            if not (missing := [name for name in self.names if name not in found]):
                return np.array([found[name] for name in self.names]).T.ravel()
            message = next(rest, None)
        raise UnusableError(f"no recent message has joints {missing}", "missing joint")


def _names(message: Any) -> list[str]:
    for field in ("name", "joint_names"):
        if field in field_names(message) and isinstance(names := getattr(message, field), list):
            return names
    raise UnusableError(f"a {type_name(message)} has no joint names")
