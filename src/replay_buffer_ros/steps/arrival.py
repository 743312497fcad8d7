"""Put live messages in the order in which they were published, and notice those that are lost.

Callback order says little, so messages wait here until none that was published earlier can
still be on its way. They wait under their own host's time, and are moved to our clock only when
they leave, so that a better estimate of the offset never reorders one host's messages.
"""

import heapq
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.steps.host_clock import HostClock
from replay_buffer_ros.steps.items import LAST, Consumer, Item, Loss, Reporter, Start

THIS_HOST = "this host"

_SECOND = 1_000_000_000
_NOTABLE_OFFSET_NS = _SECOND // 20
# After this process was frozen, reliable publishers resend on their next heartbeat (3 s).
_STALL_NS = _SECOND // 5
_STALL_PATIENCE_NS = 4 * _SECOND


@dataclass(eq=False)
class _Host:
    clock: HostClock
    waiting: list[tuple[int, int, Item]] = field(default_factory=list)
    warned: bool = False


@dataclass
class TopicHealth:
    host: _Host
    messages: int = 0
    lost: int = 0
    late: int = 0
    newest: int = -LAST  # the last message's time, on its host's clock
    recent: deque[int] = field(default_factory=lambda: deque(maxlen=50))
    sequences: dict[Hashable, int] = field(default_factory=dict)
    senders: set[bytes] = field(default_factory=set)  # whose first message has been seen

    def rate(self, now: int) -> float:
        recent = [time for time in self.recent if now - time < 10 * _SECOND]
        rate = (len(recent) - 1) * 1e9 / max(recent[-1] - recent[0], 1) if recent else 0.0
        has_stopped = rate and now - recent[-1] > max(_SECOND, 3e9 / rate)
        return 0.0 if has_stopped else rate


class Arrivals:
    def __init__(
        self, consumer: Consumer, reporter: Reporter, lateness: int, tolerance: int = 0
    ) -> None:
        """A message that missed a `flush` by no more than `tolerance` simply counts after it."""
        self._tolerance = tolerance
        self.topics: dict[str, TopicHealth] = {}
        self._consumer = consumer
        self._reporter = reporter
        self._lateness = lateness
        # Host ids are short hashes, so even "this host" is not believed against all evidence.
        self._hosts: dict[Hashable, _Host] = {THIS_HOST: _Host(HostClock(_SECOND))}
        self._count = 0
        self._released = -LAST
        self._last_release: int | None = None
        # For each recent stall: until when to wait for resent messages, and from what time on.
        self._stalls: deque[tuple[int, int]] = deque()

    def watch(self, topic: str, host: Hashable = None) -> None:
        """Wait for a topic from now on. `host` tells its publishers' host from others, if known."""
        key, tolerance = (("topic", topic), _NOTABLE_OFFSET_NS) if host is None else (host, 0)
        if key not in self._hosts:
            self._hosts[key] = _Host(HostClock(tolerance))
        self.topics.setdefault(topic, TopicHealth(self._hosts[key])).host = self._hosts[key]

    def receive(
        self,
        message: Message,
        arrival: int,
        publisher: bytes | None = None,
        sequence: int | None = None,
    ) -> None:
        """Take a message whose time is its publisher's clock."""
        topic, health = message.topic, self.topics[message.topic]
        health.messages += 1
        health.recent.append(arrival)
        message.numbered = sequence is not None
        # Middleware without numbers stamps a message's arrival only when we take it.
        away = arrival - (self._last_release or arrival) > _NOTABLE_OFFSET_NS or self._stalls
        if message.numbered or not (away or message.latched):
            self._observe_clock(message, health.host, arrival)
        notice = self._check_sequence(message, health, publisher, sequence)
        behind = self._released - message.time - health.host.clock.offset
        if behind > self._tolerance and not message.latched:
            health.late += 1
            self._reporter.warn("late message", f"{topic} came later than step.lateness")
            # It is still passed on, because an event must protect its lead-up.
            notice = Loss(topic, min(health.newest, message.time))
        if notice is not None:
            self._hold(health.host, notice)
        health.newest = max(health.newest, message.time)
        self._hold(health.host, message)

    def _observe_clock(self, message: Message, host: _Host, arrival: int) -> None:
        host.clock.observe(message.time, arrival)
        if not host.warned and host.clock.is_proven and abs(host.clock.offset) > _NOTABLE_OFFSET_NS:
            host.warned = True
            seconds = -host.clock.offset / 1e9
            detail = (
                f"the clock of {message.topic}'s host is {seconds:+.2f} s off; correcting for it"
            )
            self._reporter.warn("clock offset", detail)

    @staticmethod
    def _check_sequence(
        message: Message, health: TopicHealth, publisher: bytes | None, sequence: int | None
    ) -> Loss | Start | None:
        senders = {publisher} if publisher else message.senders
        is_restart = health.senders and not senders <= health.senders
        health.senders |= senders
        if sequence is None:
            health.sequences.clear()
            return Start(message.topic, message.time, fresh=True) if is_restart else None
        previous, health.sequences[publisher] = health.sequences.get(publisher), sequence
        last_heard = min(health.newest, message.time)
        if previous is None or sequence <= previous:
            return Start(message.topic, message.time, fresh=sequence == 1)
        message.skipped = sequence - previous - 1
        health.lost += message.skipped
        return Loss(message.topic, last_heard) if sequence > previous + 1 else None

    def push(self, item: Item) -> None:
        """Take an item whose time is our own clock's."""
        item.time -= self._hosts[THIS_HOST].clock.offset
        self._hold(self._hosts[THIS_HOST], item)

    def _hold(self, host: _Host, item: Item) -> None:
        self._count += 1
        heapq.heappush(host.waiting, (item.time, self._count, item))

    def release(self, now: int, busy: int = 0) -> None:
        """Pass on what is complete. Call it after taking in all that had arrived by `now`.

        `busy` is how long we worked since the last call. DDS went on receiving meanwhile.
        """
        if self._last_release is None:  # nothing is stamped earlier than the start
            self._released = now - self._lateness
        elif now - self._last_release - busy > _STALL_NS:
            self._stalls.append((now + _STALL_PATIENCE_NS, self._last_release - self._lateness))
        self._last_release = now
        while self._stalls and self._stalls[0][0] <= now:
            self._stalls.popleft()
        by_clock = self._stalls[0][1] if self._stalls else now - self._lateness
        heard = [
            health.newest + health.host.clock.offset if health.host.clock.is_proven else -LAST
            for health in self.topics.values()
        ]
        complete = min([*heard, now] if heard else [by_clock])
        self._pass_on(max(complete, by_clock))

    def _pass_on(self, until: int) -> None:
        while heads := [
            (host.waiting[0][0] + host.clock.offset, host.waiting[0][1], host)
            for host in self._hosts.values()
            if host.waiting
        ]:
            time, _, host = min(heads)
            if time >= until:
                break
            item = heapq.heappop(host.waiting)[2]
            # What is late gets an instant of its own, or the holes around it would have no width.
            item.time = self._released = time if time >= self._released else self._released + 1
            self._consumer.feed(item)
        if self._released < until < LAST:
            self._released = until
            self._consumer.advance(until)

    def flush(self, now: int) -> None:
        """Pass on everything up to `now`, without waiting for stragglers."""
        self._pass_on(now)

    def clock_jumped(self) -> None:
        """Our own wall clock was set, so earlier times and offsets mean nothing now."""
        self._pass_on(LAST)
        self._consumer.interrupt()
        self._reporter.drop("clock jump", "the system clock was set")
        self._released, self._last_release = -LAST, None
        self._stalls.clear()
        for host in self._hosts.values():
            host.clock.reset()
        for health in self.topics.values():
            health.newest = -LAST
