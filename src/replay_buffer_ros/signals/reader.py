"""What the readers of all kinds of message have in common."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from replay_buffer_ros.config.field_paths import FieldPath
from replay_buffer_ros.config.signals import Signal
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.store import Array


@dataclass
class Meaning:
    """What a signal's numbers stand for. It is stored with them, and holds for later runs."""

    kind: str | None = None
    names: list[str] | None = None  # of the components, unless there are very many
    unit: str | None = None
    frame: str | None = None
    joints: list[str] | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


class Reader:
    """Turns one kind of message into an array. It raises UnusableError where it cannot."""

    kind: ClassVar[str]
    keys: ClassVar[tuple[str, ...]] = ()  # of the config, which only this kind uses

    def __init__(self, signal: Signal, meaning: Meaning, period: int) -> None:
        self.signal, self.meaning, self.period = signal, meaning, period
        self.paths = [FieldPath(text) for text in signal.fields]

    def read(self, message: Message, older: Iterator[Message], until: int | None) -> Array:
        """`older` may supply what the message lacks. For an action, `until` is the step's end."""
        raise NotImplementedError

    def runs_at(self, message: Message, time: int) -> bool:
        return False

    def names(self, content: Any) -> list[str] | None:
        return None

    def unit(self, content: Any) -> str | None:
        return None

    def frame(self, content: Any) -> str | None:
        """The frame that the numbers are in, if the message says."""
        names = (
            getattr(getattr(content, "header", None), "frame_id", ""),
            getattr(content, "child_frame_id", ""),
        )
        return " > ".join(name.lstrip("/") for name in names if name) or None
