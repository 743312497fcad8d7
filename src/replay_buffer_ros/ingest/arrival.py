"""Put live messages in the order in which they were published, and notice those that are lost.

Callback order says little, so messages wait here until none that was published earlier can
still be on its way.
"""

import heapq
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from replay_buffer_ros.ingest.messages import LAST, Consumer, Item, Loss, Message, Start
from replay_buffer_ros.ingest.steps import Sink

_SECOND = 1_000_000_000
# A delay within this is transport. A steady one beyond it is a host whose clock is off.
_SAME_CLOCK_NS = 50_000_000
_OFFSET_PROOF_NS = 2 * _SECOND
# After this process was frozen, reliable publishers resend on their next heartbeat (3 s).
_STALL_NS = _SECOND // 5
_STALL_PATIENCE_NS = 4 * _SECOND


@dataclass
class TopicHealth:
    messages: int = 0
    lost: int = 0
    late: int = 0
    newest: int = -LAST  # the last message's time
    clock_offset: int | None = None  # our clock minus the publisher's
    recent: deque[int] = field(default_factory=lambda: deque(maxlen=50))
    sequences: dict[Hashable, int] = field(default_factory=dict)
    # Messages whose delay is not explained yet, with their arrival and a notice to go first.
    doubtful: list[tuple[Message, int, Loss | Start | None]] = field(default_factory=list)

    def rate(self, now: int) -> float:
        recent = [time for time in self.recent if now - time < 10 * _SECOND]
        return (len(recent) - 1) * 1e9 / max(recent[-1] - recent[0], 1) if recent else 0.0


class Arrivals:
    def __init__(self, consumer: Consumer, sink: Sink, lateness: int) -> None:
        self.topics: dict[str, TopicHealth] = {}
        self._consumer = consumer
        self._sink = sink
        self._lateness = lateness
        self._waiting: list[tuple[int, int, Item]] = []
        self._count = 0
        self._released = -LAST
        self._last_release: int | None = None
        self._patient_until = 0

    def watch(self, topic: str) -> None:
        """Wait for a topic from now on."""
        self.topics.setdefault(topic, TopicHealth())

    def receive(
        self,
        message: Message,
        arrival: int,
        publisher: Hashable = None,
        sequence: int | None = None,
    ) -> None:
        """Take a message whose time is its publisher's clock."""
        health = self.topics[message.topic]
        health.messages += 1
        health.recent.append(arrival)
        notice: Loss | Start | None = None
        if sequence is None:
            health.sequences.clear()
        else:
            previous, health.sequences[publisher] = health.sequences.get(publisher), sequence
            if previous is None or sequence <= previous:
                notice = Start(message.topic, 0, fresh=sequence == 1)
            elif sequence > previous + 1:
                health.lost += sequence - previous - 1
                notice = Loss(message.topic, 0)
        if (
            message.latched
            and health.clock_offset is None
            and arrival - message.time > _SAME_CLOCK_NS
        ):
            message.time = max(arrival, self._released)  # published long ago, and still in force
            self._admit(health, message, None)
            return
        health.doubtful.append((message, arrival, notice))
        delay, offset = arrival - message.time, health.clock_offset
        if delay < (offset or 0) - _SAME_CLOCK_NS:  # nothing arrives before it is sent
            self._set_offset(message.topic, health, delay)
        elif delay <= (offset or 0) + _SAME_CLOCK_NS or (
            offset is not None and message.time + offset >= self._released
        ):
            self._set_offset(message.topic, health, offset or 0)

    def _set_offset(self, topic: str, health: TopicHealth, offset: int) -> None:
        offset = 0 if abs(offset) <= _SAME_CLOCK_NS else offset
        if offset != (health.clock_offset or 0):
            detail = f"the clock of {topic}'s host is {-offset / 1e9:+.2f} s off; correcting for it"
            self._sink.drop("clock offset", detail, 0)
        health.clock_offset = offset
        self._admit_doubtful(health, offset)

    def _admit_doubtful(self, health: TopicHealth, offset: int) -> None:
        for message, arrival, notice in health.doubtful:
            message.time = min(message.time + offset, arrival + _SAME_CLOCK_NS)
            self._admit(health, message, notice)
        health.doubtful.clear()

    def _settle_doubts(self, topic: str, health: TopicHealth, now: int) -> None:
        first, last = health.doubtful[0][1], health.doubtful[-1][1]
        if now - first > _OFFSET_PROOF_NS:
            delay = min(arrival - message.time for message, arrival, _ in health.doubtful)
            if last - first > _OFFSET_PROOF_NS // 2 or delay > 5 * _OFFSET_PROOF_NS:
                self._set_offset(topic, health, delay)
            else:  # one slow delivery proves nothing
                self._admit_doubtful(health, health.clock_offset or 0)

    def _admit(self, health: TopicHealth, message: Message, notice: Loss | Start | None) -> None:
        if message.time < self._released:
            health.late += 1
            detail = f"{message.topic} came later than step.lateness"
            self._sink.drop("late message", detail, 0)
            # It is still passed on: an event must protect its lead-up, and a goal stays a goal.
            message.time, notice = self._released, Loss(message.topic, 0)
        if notice is not None:
            known_good = (
                message.time if isinstance(notice, Start) and notice.fresh else health.newest
            )
            notice.time = min(max(known_good, self._released), message.time)
            if isinstance(notice, Start) and notice.time == -LAST:
                notice.time = message.time
            self.push(notice)
        health.newest = max(health.newest, message.time)
        self.push(message)

    def push(self, item: Item) -> None:
        self._count += 1
        heapq.heappush(self._waiting, (item.time, self._count, item))

    def release(self, now: int) -> None:
        """Pass on what is complete. Call it after taking in all that had arrived by `now`."""
        if self._last_release is not None and now - self._last_release > _STALL_NS:
            self._patient_until = now + _STALL_PATIENCE_NS
        self._last_release = now
        by_clock = now - self._lateness
        complete = LAST if self.topics else by_clock
        for topic, health in self.topics.items():
            if health.doubtful:
                self._settle_doubts(topic, health, now)
            waits = health.doubtful or now < self._patient_until
            complete = min(complete, health.newest if waits else max(health.newest, by_clock))
        self._pass_on(min(complete, now))

    def _pass_on(self, time: int) -> None:
        while self._waiting and self._waiting[0][0] < time:
            self._consumer.feed(heapq.heappop(self._waiting)[2])
        if time > self._released:
            self._released = time
            self._consumer.advance(time)

    def flush(self, now: int) -> None:
        """Pass on everything up to `now`, without waiting for stragglers."""
        for health in self.topics.values():
            self._admit_doubtful(health, health.clock_offset or 0)
        self._pass_on(now)

    def clock_jumped(self) -> None:
        """Our own wall clock was set, so earlier times and offsets mean nothing now."""
        self.flush(max((time for time, _, _ in self._waiting), default=self._released) + 1)
        self._consumer.interrupt()
        self._sink.drop("clock jump", "the system clock was set")
        self._released, self._last_release = -LAST, None
        for health in self.topics.values():
            health.newest, health.clock_offset = -LAST, None
