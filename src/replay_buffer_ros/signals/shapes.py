"""Settle a signal's shape and joints from its first few messages."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from replay_buffer_ros.config.field_paths import field_names
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.message import Message

SHAPE_SAMPLES = 9


def has_enough(extractor: Extractor, messages: Sequence[Message]) -> bool:
    """Never while joints are unknown: a gripper may publish far less often than its arm."""
    if len(messages) < SHAPE_SAMPLES:
        return False
    with suppress(UnusableError):
        named = {"name", "joint_names"}.intersection(field_names(messages[0].content))
        return not named or extractor.meaning.joints is not None
    return True


def settle_shape(extractor: Extractor, messages: Sequence[Message]) -> None:
    """Take the most common shape, and of equally common ones the latest."""
    shapes: Counter[tuple[int, ...]] = Counter()
    for number in reversed(range(min(len(messages), SHAPE_SAMPLES))):
        with suppress(UnusableError):
            shapes[extractor.read([*messages[number:], *messages[:number]]).shape] += 1
    extractor.shape = next((shape for shape, _ in shapes.most_common(1) if all(shape)), None)
