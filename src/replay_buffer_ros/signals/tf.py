"""The pose of one frame in another, from the transforms that have been published so far."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from replay_buffer_ros.config.field_paths import type_name
from replay_buffer_ros.errors import UnusableError, suggest
from replay_buffer_ros.signals.message import Message, unusable
from replay_buffer_ros.signals.reader import Reader
from replay_buffer_ros.store import Array

_SECOND = 1_000_000_000
_GAPS_KEPT = 15
_FOREVER = 1 << 62
_NORM_TOLERANCE = 0.01  # as tf2 has for the square of a quaternion's length


class Link(NamedTuple):
    parent: str
    transform: Any
    time: int  # when it was published
    gaps: tuple[int, ...]  # between its last few
    is_static: bool


@dataclass(frozen=True)
class Chain:
    """The links from the two frames' common ancestor down to each."""

    to_reference: list[Link]
    to_frame: list[Link]


class Tree:
    """Turns each message that moves the frame into one that holds the whole chain."""

    def __init__(
        self, frames: tuple[str, str], static_topic: str, max_age: int | None, period: int
    ) -> None:
        self._frames, self._static_topic = frames, static_topic
        self._max_age, self._period = max_age, period
        self._links: dict[str, Link] = {}  # by child

    def take(self, message: Message) -> Message | None:
        try:
            moved = self._update(message)
            up, down = (self._ancestry(frame) for frame in self._frames)
        except UnusableError as error:
            return unusable(message, error)
        if up[-1] != down[-1]:
            return unusable(message, self._apart())
        shared = len(set(up) & set(down))
        if moved.isdisjoint(up[:-shared] + down[:-shared]):
            return None
        chain = Chain(
            *([self._links[each] for each in side[:-shared][::-1]] for side in (up, down))
        )
        expires = min(map(self._expiry, chain.to_reference + chain.to_frame))
        return replace(
            message, payload=chain, decode=None, latched=expires == _FOREVER, expires=expires
        )

    def lose(self) -> None:
        """A lost transform is replaced by the next."""

    def restart(self) -> None:
        self._links = {child: link for child, link in self._links.items() if link.is_static}

    def _update(self, message: Message) -> set[str]:
        if type_name(content := message.content) != "TFMessage":
            raise UnusableError(f"tf needs a TFMessage, not a {type_name(content)}")
        moved, is_static = set(), message.topic == self._static_topic
        for each in content.transforms:
            moved.add(child := each.child_frame_id.lstrip("/"))
            last = self._links.get(child)
            gaps = (*last.gaps[-_GAPS_KEPT:], message.time - last.time) if last else ()
            parent = each.header.frame_id.lstrip("/")
            self._links[child] = Link(parent, each.transform, message.time, gaps, is_static)
        return moved

    def _ancestry(self, frame: str) -> list[str]:
        found = [frame]
        while link := self._links.get(found[-1]):
            if len(found) > len(self._links):
                raise UnusableError(f"the frames above {frame!r} form a loop")
            found.append(link.parent)
        return found

    def _apart(self) -> UnusableError:
        known = {*self._links, *(link.parent for link in self._links.values())}
        for frame in self._frames:
            if frame not in known:
                return UnusableError(
                    f"no transform names {frame!r}; {suggest(frame, known):.300}", "no observation"
                )
        return UnusableError(
            "no transforms join {!r} and {!r}".format(*self._frames), "no observation"
        )

    def _expiry(self, link: Link) -> int:
        # A high quantile, so that neither bursts nor an outage change it.
        gaps = sorted(link.gaps) or [_SECOND // 5]
        usual = 5 * max(gaps[3 * (len(gaps) - 1) // 4], self._period) // 2
        age = usual if self._max_age is None else self._max_age
        return _FOREVER if link.is_static else min(link.time + age, _FOREVER - 1)


class TransformReader(Reader):
    kind = "pose"

    def read(self, message: Message, older: Iterator[Message], until: int | None) -> Array:
        chain: Chain = message.content
        (origin, turn), (place, rotation) = _composed(chain.to_reference), _composed(chain.to_frame)
        back = turn * (-1, -1, -1, 1)
        quaternion = _product(back, rotation)
        return np.concatenate(
            (_rotated(back, place - origin), -quaternion if quaternion[3] < 0 else quaternion)
        )

    def names(self, content: Any) -> list[str] | None:
        return ["x", "y", "z", "qx", "qy", "qz", "qw"]

    def unit(self, content: Any) -> str | None:
        return "m"

    def frame(self, content: Any) -> str | None:
        return self.signal.tf and self.signal.tf[0]


def _composed(links: list[Link]) -> tuple[Array, Array]:
    place, rotation = np.zeros(3), np.array([0.0, 0, 0, 1])
    for link in links:
        shift, turn = link.transform.translation, link.transform.rotation
        quaternion = np.array([turn.x, turn.y, turn.z, turn.w])
        if not abs((square := quaternion @ quaternion) - 1) < _NORM_TOLERANCE:
            raise UnusableError(f"a rotation below {link.parent!r} is no unit quaternion")
        place = place + _rotated(rotation, np.array([shift.x, shift.y, shift.z]))
        rotation = _product(rotation, quaternion / np.sqrt(square))
    return place, rotation


def _product(left: Array, right: Array) -> Array:
    (a, b, c, w), (x, y, z, s) = left.tolist(), right.tolist()
    return np.array(
        [
            w * x + a * s + b * z - c * y,
            w * y + b * s + c * x - a * z,
            w * z + c * s + a * y - b * x,
            w * s - a * x - b * y - c * z,
        ]
    )


def _rotated(quaternion: Array, vector: Array) -> Array:
    turned = _product(quaternion, np.append(vector, 0))
    return _product(turned, quaternion * (-1, -1, -1, 1))[:3]
