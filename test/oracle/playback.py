"""Play a robot's messages to a recorder, as from a bag or as they would arrive live."""

import random
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.recording.recorder import Recorder
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.steps.arrival import THIS_HOST, Arrivals
from replay_buffer_ros.steps.items import Control, Handover

MS = 1_000_000
EPOCH = 1_700_000_000_000 * MS


@dataclass
class Float64:
    data: float


@dataclass
class Bool:
    data: bool


class Sent(NamedTuple):
    time: int
    topic: str  # or a service's verb, after a slash
    value: object
    sender: bytes = b"first"
    lost: bool = False


class Row(NamedTuple):
    start: int
    end: int
    state: float
    action: float
    reward: float | None
    next_state: float
    events: tuple
    terminated: bool
    others: tuple  # the other observations at the start, and the action's other parts


class Recording(Recorder):
    """Keeps the rows in memory."""

    def __init__(self, config, has_services=True):
        super().__init__(Config.model_validate(config), None, lambda _: None, has_services)
        self.rows, self.takes, self.protected, self.joined = [], [], [], []
        self.replies, self.lost_ends = [], 0
        warn = self.tally.warn

        def counting(reason, detail):
            self.lost_ends += reason == "lost end"
            warn(reason, detail)

        self.tally.warn = counting

    def store(self, step, new_episode, new_take):
        super().store(step, new_episode, new_take)
        (state, *others), following = (
            [float(value[0]) for value in moment.observation.values()]
            for moment in (step.start, step.end)
        )
        action, *parts = step.action.tolist()
        self.rows.append(
            Row(
                step.start.at.time, step.end.at.time, state, action, step.reward, following[0],
                tuple(sorted(step.events)), "terminated" in step.ends, (*others, *parts),
            )
        )  # fmt: skip
        self.joined.append(not new_episode)
        self.takes.append((self.takes[-1] if self.takes else 0) + new_take)

    def protect(self, event):
        self.protected.append(event)

    @property
    def dropped(self):
        return self.tally.dropped.total()


def _item(recording, sent, **more):
    if sent.topic == "/restarted":
        return Handover(sent.value, sent.time, frozenset([b"first"]), frozenset([sent.sender]))
    if sent.topic.startswith("/"):
        recording.replies.append((call := Control(sent.time, sent.topic[1:], sent.value)).reply)
        return call
    content = Bool(sent.value) if isinstance(sent.value, bool) else Float64(float(sent.value))
    return Message(sent.topic, sent.time, content, senders=frozenset([sent.sender]), **more)


def imported(config, messages):
    recording = Recording(config)
    for sent in messages:
        if not sent.lost:
            recording.input.feed(_item(recording, sent, numbered=recording.timeline.lockstep))
    recording.input.interrupt()
    return recording


def live(config, messages, seed, numbered):
    """Each topic arrives in order, but with a latency of its own, and is polled now and then."""
    recording, chance = Recording(config), random.Random(seed)
    arrivals = Arrivals(recording.input, recording.tally, 250 * MS)
    numbers, latest, queue = Counter(), Counter(), []
    for topic in recording.topics:
        arrivals.watch(topic, THIS_HOST)
    for sent in messages:
        numbers[sent.topic, sent.sender] += 1
        delay = 0 if sent.topic.startswith("/") else chance.randrange(40 * MS)
        latest[sent.topic] = max(latest[sent.topic], sent.time + delay)
        if not sent.lost:
            queue.append((latest[sent.topic], len(queue), numbers[sent.topic, sent.sender], sent))
    queue.sort(reverse=True)
    now, last = messages[0].time, messages[-1].time
    while queue:
        while queue and queue[-1][0] <= now:
            arrival, _, number, sent = queue.pop()
            item = _item(recording, sent)
            if isinstance(item, Message):
                arrivals.receive(item, arrival, sent.sender, number if numbered else None)
            else:
                arrivals.push(item)
        arrivals.release(now)
        now += chance.randrange(10 * MS, 150 * MS)
    arrivals.flush(last + 1)
    recording.input.interrupt()
    return recording
