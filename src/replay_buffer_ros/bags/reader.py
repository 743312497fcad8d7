"""One bag's topics and messages, across its splits."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from replay_buffer_ros.bags.finding import Found
from replay_buffer_ros.bags.order import RESET_NS, by_publish_time, clock_runs
from replay_buffer_ros.bags.split import zstd
from replay_buffer_ros.bags.storage.base import Channel
from replay_buffer_ros.bags.types import decoder, full_type
from replay_buffer_ros.config.section import absolute
from replay_buffer_ros.errors import UnusableError

_Logged = Iterator[tuple[int, str, tuple[int, bytes]]]


@dataclass
class BagTopic:
    type: str
    count: int
    channel: Channel
    other_type: str | None = None

    @property
    def latched(self) -> bool:
        return self.channel.latched


class Bag:
    def __init__(self, found: Found, msg_paths: Sequence[Path]) -> None:
        if found.error:
            raise found.error
        self.path, self._splits = found.path, found.splits
        self._zstd_messages, self._msg_paths = found.zstd_messages, tuple(msg_paths)
        self.topics: dict[str, BagTopic] = {}
        for split in self._splits:
            for number, channel in split.channels.items():
                kind, count = full_type(channel.type), split.counts.get(number, 0)
                topic = self.topics.get(name := absolute(channel.topic))
                if topic is None or not topic.count:
                    topic = self.topics[name] = BagTopic(kind, 0, channel)
                if count and (kind, channel.encoding) != (topic.type, topic.channel.encoding):
                    topic.other_type = kind
                topic.count += count

    @property
    def played_ns(self) -> int:
        """How long it lasts, over all resets of its clock."""
        spans = [split.span for split in self._splits if split.span]
        between = sum(max(after[0] - before[1], 0) for before, after in pairwise(spans))
        return between + sum(split.played_ns for split in self._splits)

    def content_hash(self) -> str:
        """The same for a copy under another name."""
        digests = []
        for file in filter(None, chain.from_iterable((s.file, s.log) for s in self._splits)):
            digest = xxh3_128()
            with file.open("rb") as content:
                while block := content.read(1 << 20):
                    digest.update(block)
            digests.append(digest.digest())
        return xxh3_128(b"".join(sorted(digests))).hexdigest()

    def decoder(self, name: str) -> Callable[[bytes], Any]:
        """Raises UnusableError if the topic's type is unknown, or it has two."""
        topic = self.topics[name]
        if topic.other_type:
            raise UnusableError(f"{name} has messages of both {topic.type} and {topic.other_type}")
        decode = decoder(topic.channel, self._msg_paths)
        return (lambda data: decode(zstd.decompress(data))) if self._zstd_messages else decode

    def runs(self, topics: Collection[str]) -> Iterator[Iterator[tuple[int, str, bytes]]]:
        """For each stretch between resets of the clock: each message's time, topic and bytes."""
        for _, pieces in groupby(self._pieces(topics), lambda each: each[0]):
            yield by_publish_time(chain.from_iterable(piece for _, piece in pieces))

    def _pieces(self, topics: Collection[str]) -> Iterator[tuple[int, _Logged]]:
        """Yield how many resets came before each piece. It can be read until the next is taken."""
        resets, latest = 0, 0
        for split in self._splits:
            names = {
                n: name
                for n, each in split.channels.items()
                if (name := absolute(each.topic)) in topics
            }
            if not names.keys() & split.counts.keys():
                continue
            with split.opened() as storage:
                for number, run in enumerate(clock_runs(storage.index(names))):
                    times = run["time"]
                    resets += number > 0 or times[0] < latest - RESET_NS
                    latest = times[-1]
                    channels = map(names.__getitem__, run["channel"].data)
                    yield (
                        resets,
                        zip(times.data, channels, split.guarded(storage.read(run)), strict=True),
                    )
