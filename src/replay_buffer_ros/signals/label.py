"""Read a label from a message."""

import math

from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.message import Message


def label_of(message: Message) -> str | float | bool:
    """The text or number of a message with one value, such as a String."""
    value = getattr(message.content, "data", None)
    if isinstance(value, str):
        return value[:1000]
    if isinstance(value, int | float) and math.isfinite(value):
        return value
    raise UnusableError(f"{message.topic} must carry one text or finite number as a label")
