"""Read joint values by name, from as many messages as it takes."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from replay_buffer_ros.config.field_paths import FieldPath, field_names, type_name
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.fields import numbers
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.reader import Reader
from replay_buffer_ros.store import Array


class JointsReader(Reader):
    """The joints are those of the config, or else those that are first read."""

    kind = "joints"
    default_paths: ClassVar[list[FieldPath]] = [FieldPath("position")]

    def read(self, message: Message, older: Iterator[Message], until: int | None) -> Array:
        meaning, sent = self.meaning, joint_names(message.content)
        if meaning.joints is None:
            older = iter(rest := list(older))
            meaning.joints = (
                sorted({n for m in (message, *rest) for n in joint_names(m.content)}) or None
            )
        if meaning.joints is None:  # no names, so the order is all there is
            return np.concatenate(self.columns(message, until))
        if not self.signal.joints and (new := set(sent) - set(meaning.joints)):
            raise UnusableError(f"joints {sorted(new)} are new; list those to store under joints")
        return self.by_name(meaning.joints, chain([message], older), until)

    def by_name(self, wanted: list[str], messages: Iterator[Message], until: int | None) -> Array:
        found: dict[str, Array] = {}
        for message in messages:
            if any(name in wanted and name not in found for name in joint_names(message.content)):
                found = self.rows(message, until) | found
            if not (missing := [name for name in wanted if name not in found]):
                return np.array([found[name] for name in wanted]).T.ravel()
        raise UnusableError(f"no recent message has joints {missing}", "missing joint")

    def rows(self, message: Message, until: int | None) -> dict[str, Array]:
        names, columns = joint_names(message.content), self.columns(message, until)
        for path, column in zip(self.used_paths, columns, strict=True):
            if len(column) != len(names):
                raise UnusableError(f"{path.text} has {len(column)} values for {len(names)} joints")
        return dict(zip(names, np.array(columns).T, strict=True))

    @property
    def used_paths(self) -> list[FieldPath]:
        return self.paths or self.default_paths

    def columns(self, message: Message, until: int | None) -> list[Array]:
        return [numbers(path.get(message.content)) for path in self.used_paths]

    def names(self, content: Any) -> list[str] | None:
        fields = [path.text.rpartition(".")[2] for path in self.used_paths]
        return [
            f"{joint}.{field}" for field in fields for joint in self.meaning.joints or ()
        ] or None

    def frame(self, content: Any) -> str | None:
        return None


class JogReader(JointsReader):
    """A jog names the joints that move. The others are still."""

    default_paths: ClassVar[list[FieldPath]] = [FieldPath("velocities")]

    def by_name(self, wanted: list[str], messages: Iterator[Message], until: int | None) -> Array:
        rows, still = self.rows(next(messages), until), np.zeros(len(self.used_paths))
        if moved := [name for name in rows if name not in wanted and rows[name].any()]:
            raise UnusableError(f"it moves {moved}, which joints does not list", "missing joint")
        return np.array([rows.get(name, still) for name in wanted]).T.ravel()


def joint_names(message: Any) -> list[str]:
    for field in ("name", "joint_names"):
        if field in field_names(message) and isinstance(names := getattr(message, field), list):
            return names
    raise UnusableError(f"a {type_name(message)} has no joint names")
