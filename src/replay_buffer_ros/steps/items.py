"""What is fed to the assembler: messages, and notices that belong between them."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from replay_buffer_ros.signals.message import Message

LAST = 1 << 62


def nanoseconds(seconds: float) -> int:
    return round(min(seconds * 1e9, LAST))


@dataclass(slots=True)
class Loss:
    """Messages on `topic` are missing between `time` and the topic's next message."""

    topic: str
    time: int


@dataclass(slots=True)
class Start:
    """A publisher of `topic` was first heard. If `fresh`, we have all that it has sent."""

    topic: str
    time: int
    fresh: bool


@dataclass(slots=True)
class Handover:
    """The publishers of `topic` that are `gone` have left it to the `live` ones."""

    topic: str
    time: int
    gone: frozenset[bytes]
    live: frozenset[bytes]


@dataclass(slots=True)
class Control:
    """A service call that takes effect in step with the messages."""

    time: int
    terminate: bool = False
    labels: dict[str, Any] | None = None
    mark: str | None = None


Item: TypeAlias = Message | Loss | Start | Handover | Control


class Consumer(Protocol):
    """Takes items in time order."""

    def feed(self, item: Item) -> None: ...

    def advance(self, time: int) -> None:
        """Every item before `time` has been fed."""

    def settle(self) -> None:
        """Close the steps that are complete, and begin a new episode on the same clock."""

    def interrupt(self) -> None:
        """Close the steps that are complete. Nothing that follows joins on to them."""
