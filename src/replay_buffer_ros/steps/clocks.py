"""Restamp messages with simulated time or their headers, before the assembler sees them."""

import heapq
from collections import deque
from dataclasses import replace

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.stamps import DIFFERENT_CLOCKS_NS, header_ns, stamp_ns
from replay_buffer_ros.steps.items import (
    LAST,
    Consumer,
    Control,
    Item,
    Label,
    Loss,
    Reporter,
    nanoseconds,
)

CLOCK_TOPIC = "/clock"


def with_clock(config: Config, assembler: Consumer, reporter: Reporter) -> Consumer:
    if config.step.clock == "sim":
        return SimClock(assembler, reporter)
    return HeaderClock(config, assembler, reporter) if config.step.clock == "header" else assembler


class SimClock:
    """Gives each item the last `/clock` value that was published before it."""

    def __init__(self, consumer: Consumer, reporter: Reporter) -> None:
        self._consumer = consumer
        self._reporter = reporter
        self._now: int | None = None
        self._standing: deque[Item] = deque(maxlen=1000)  # latched before the first tick

    def feed(self, item: Item) -> None:
        if isinstance(item, Message) and item.topic == CLOCK_TOPIC:
            self._tick(item)
        elif self._now is not None:
            item.time = self._now
            self._consumer.feed(item)
        elif isinstance(item, Control | Label):
            item.time = 0
            self._consumer.feed(item)
        elif isinstance(item, Message):
            self._reporter.warn("no clock", f"waiting for {CLOCK_TOPIC}")
            if item.latched:
                self._standing.append(item)

    def _tick(self, message: Message) -> None:
        try:
            now = stamp_ns(message.content.clock)
        except (UnusableError, AttributeError):
            self._reporter.warn("bad message", f"{CLOCK_TOPIC} does not carry a Clock")
            return
        if self._now is not None and now < self._now:
            self._consumer.interrupt()
            self._reporter.drop("clock jump", f"{CLOCK_TOPIC} went back to {now / 1e9:.3f} s")
        self._now = now
        self._consumer.advance(now)
        while self._standing:
            self.feed(self._standing.popleft())

    def advance(self, time: int) -> None:
        """Simulated time moves only with `/clock`."""

    def settle(self) -> None:
        self._consumer.settle()

    def interrupt(self) -> None:
        self._consumer.interrupt()


class HeaderClock:
    """Orders by header stamp. A message without a header takes the newest stamp so far."""

    def __init__(self, config: Config, consumer: Consumer, reporter: Reporter) -> None:
        self._consumer = consumer
        self._reporter = reporter
        self._lateness = nanoseconds(config.step.lateness)
        readings = [part for parts in config.observation.values() for part in parts]
        self._need_headers = {part.topic for part in readings}
        self._timeless = {part.static_topic for part in readings if part.tf}
        self._waiting: list[tuple[int, int, Item]] = []
        self._unstamped: deque[Item] = deque(maxlen=1000)  # from before the first header
        self._count = 0
        self._released = -LAST
        self._newest: int | None = None
        self._latest: dict[str, tuple[int, int]] = {}  # each topic's last stamp and arrival

    def feed(self, item: Item) -> None:
        stamp = None
        if isinstance(item, Control) and self._newest is None:
            self._consumer.feed(replace(item, time=0))
            return
        if isinstance(item, Message):
            try:
                stamp = self._stamp(item)
            except UnusableError as error:
                self._reporter.warn(error.reason, str(error))
                return
        self._unstamped.append(item)
        if stamp is not None:
            self._newest = max(self._newest or stamp, stamp)
        if self._newest is None:
            return
        while self._unstamped:
            each = self._unstamped.popleft()
            self._count += 1
            time = stamp if each is item and stamp is not None else self._newest
            heapq.heappush(self._waiting, (time, self._count, each))
        self._release(self._newest - self._lateness)

    def _stamp(self, message: Message) -> int | None:
        topic, stamp = (
            message.topic,
            None if message.topic in self._timeless else header_ns(message.content),
        )
        if stamp is None and topic in self._need_headers:
            raise UnusableError(f"step.clock is header, but {topic} has no stamp", "no header")
        if stamp is None or (
            message.latched and topic not in self._latest and stamp < self._released
        ):
            return None
        if topic in self._latest and stamp < self._latest[topic][0] - max(self._lateness, 10**9):
            self.interrupt()
            self._reporter.drop(
                "clock jump", f"the headers of {topic} went back to {stamp / 1e9:.3f} s"
            )
        self._latest[topic] = (stamp, message.time)
        for other, (other_stamp, arrival) in self._latest.items():
            ahead = stamp - other_stamp
            if not -DIFFERENT_CLOCKS_NS < ahead < DIFFERENT_CLOCKS_NS + message.time - arrival:
                self._waiting.clear()
                raise UnusableError(
                    f"headers are near {stamp / 1e9:.6g} s on {topic} but "
                    f"{other_stamp / 1e9:.6g} s on {other}, so they are on different clocks; "
                    "use step.clock: source",
                    "different clocks",
                )
        if stamp < self._released:
            self.feed(Loss(topic, message.time))
            raise UnusableError(f"{topic} came later than step.lateness", "late message")
        return stamp

    def _release(self, time: int) -> None:
        while self._waiting and self._waiting[0][0] < time:
            stamp, _, item = heapq.heappop(self._waiting)
            self._consumer.feed(replace(item, time=stamp))
        if time > self._released:
            self._released = time
            if time < LAST:
                self._consumer.advance(time)

    def advance(self, time: int) -> None:
        """Header time moves only with the headers."""

    def settle(self) -> None:
        if self._newest is not None:
            self._release(self._newest + 1)
        self._consumer.settle()

    def interrupt(self) -> None:
        self._release(LAST)
        self._consumer.interrupt()
        self._released, self._newest = -LAST, None
        self._latest.clear()
