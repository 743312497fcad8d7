"""What is fed to the assembler: messages, and notices that belong between them."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal, Protocol

from replay_buffer_ros.signals.message import Message

LAST = 1 << 62
SECOND = 1_000_000_000


def nanoseconds(seconds: float) -> int:
    return round(min(seconds * 1e9, LAST))


@dataclass(slots=True)
class Loss:
    """Messages on `topic` are missing between `time` and the topic's next message."""

    topic: str
    time: int


@dataclass(slots=True)
class Start:
    """The next message on `topic` is a new publisher's. If `fresh`, it is that one's first."""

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
class Label:
    """A provenance value that was set by hand. None removes it."""

    time: int
    name: str
    value: str | None


type Verb = Literal["start", "end", "terminate", "discard", "pause", "resume", "mark"]
VERDICTS = ("failure", "success")  # the events with which a person may terminate a take


@dataclass(slots=True)
class Control:
    """An operator's call, which takes effect in step with the messages and then gets its reply."""

    time: int
    verb: Verb
    event: str = ""  # for a mark, or one of VERDICTS
    reply: Future[str] = field(default_factory=Future)


type Item = Message | Loss | Start | Handover | Label | Control


class Consumer(Protocol):
    """Takes items in time order."""

    def feed(self, item: Item) -> None: ...

    def advance(self, time: int) -> None:
        """Every item before `time` has been fed."""

    def settle(self) -> None:
        """The clock stands still, so act on what has been fed without waiting for more."""

    def interrupt(self) -> None:
        """Close the steps that are complete. Nothing that follows joins on to them."""


class Reporter(Protocol):
    """Hears of what goes wrong. `reason` is a short, fixed name, and `detail` a sentence."""

    def drop(self, reason: str, detail: str, steps: int = 1) -> None:
        """Steps were lost."""

    def warn(self, reason: str, detail: str) -> None:
        """Something is amiss, but no step is lost by it."""

    def advise(self, subject: str, detail: str) -> None:
        """The config leaves something open, and `detail` has the line that settles it."""

    def wait(self, reason: str, detail: str) -> None:
        """Nothing is being stored, as is normal between takes."""
