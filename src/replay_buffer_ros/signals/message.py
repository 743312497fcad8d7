"""A message as it was received."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from replay_buffer_ros.errors import UnusableError

#: A time in nanoseconds, then the order of arrival, which settles ties.
Key = tuple[int, int]


@dataclass(slots=True, eq=False)
class Message:
    """Decoded only if a step uses it, since most of a fast topic's messages are not used."""

    topic: str
    time: int
    payload: Any
    decode: Callable[[Any], Any] | None = None
    latched: bool = False
    senders: frozenset[bytes] = frozenset()  # the publishers that it may have come from, if known
    numbered: bool = False  # a loss just before it would have been noticed
    skipped: int = 0  # how many were lost just before it
    in_step: int = 0  # how many before it in a row came one with each state
    key: Key = (0, 0)
    expires: int | None = None  # when it is too old, if it is made of several
    ahead: dict[object, Future[Any]] | None = None  # by extractor: what a thread is reading from it

    @property
    def content(self) -> Any:
        if self.decode is not None:
            try:
                self.payload, self.decode = self.decode(self.payload), None
            except UnusableError:
                raise
            except Exception as error:  # each middleware and bag format has its own types
                raise UnusableError(f"cannot decode a message: {error}") from None
        return self.payload

    @property
    def just_before(self) -> Key:
        """The key between this message and all earlier ones."""
        return self.time, self.key[1] - 1


def unusable(message: Message, error: UnusableError) -> Message:
    """In its place, one that drops the steps that would use it."""

    def fail(_: object) -> None:
        raise UnusableError(str(error), error.reason)

    return replace(message, payload=None, decode=fail, latched=False)
