"""Read a yes or no from a message."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from replay_buffer_ros.config.field_paths import FieldPath, field_names, type_name
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.fields import leaves
from replay_buffer_ros.signals.message import Message


class Detector:
    """Whether a message says yes: a non-zero number, some text, or a list of contacts."""

    def __init__(self, label: str, topic: str, fields: Sequence[str]) -> None:
        self._label = f"{label}: {topic}"
        self._paths = [FieldPath(text) for text in fields]

    def __call__(self, message: Message) -> bool:
        try:
            content = message.content
            if self._paths:
                return any(_says_yes(path.get(content)) for path in self._paths)
        except UnusableError as error:
            raise UnusableError(f"{self._label}: {error}") from None
        values = [getattr(content, name) for name in field_names(content)]
        lists = [value for value in values if isinstance(value, list) and _holds_messages(value)]
        if type_name(content) == "String" or (lists and not hasattr(content, "data")):
            return any(map(bool, lists or values))
        found = list(leaves(content))
        return not (found or lists) or _says_yes(found)  # an Empty says yes by arriving


def _holds_messages(items: list[Any]) -> bool:
    return not items or bool(field_names(items[0]))


def _says_yes(value: Any) -> bool:
    if isinstance(value, str) or (isinstance(value, list) and _holds_messages(value)):
        return bool(value)
    return any(
        each != 0 if type(each) in (bool, int, float) else np.any(each) for each in leaves(value)
    )
