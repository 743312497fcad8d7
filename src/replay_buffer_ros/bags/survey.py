"""Measure a bag's topics: rates, gaps and clocks."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from replay_buffer_ros.bags.reader import Bag
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.flag import Detector
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.stamps import DIFFERENT_CLOCKS_NS, header_ns

_SAMPLES = 15
_FIRST_FLAGS = 4
_FLAG_BYTES = 10_000


@dataclass
class TopicSurvey:
    name: str
    type: str
    count: int
    latched: bool
    rate: float = 0.0  # over the whole bag
    interval: float = 0.0  # seconds: the median gap
    long_interval: float = 0.0  # the 99th percentile
    longest_gap: float = 0.0
    coverage: float = 0.0  # the share of the bag between its first and last message
    clock: str = "no header"
    problem: str | None = None
    times: list[int] = field(default_factory=list)
    first_flags: list[bool] = field(default_factory=list)  # its first messages, as yes or no
    samples: list[Any] = field(default_factory=list)  # decoded, from all over the bag


def survey(bag: Bag) -> list[TopicSurvey]:
    topics = {
        name: TopicSurvey(name, topic.type, topic.count, topic.latched)
        for name, topic in sorted(bag.topics.items())
    }
    decoders = {}
    for name, topic in topics.items():
        try:
            decoders[name] = bag.decoder(name)
        except UnusableError:
            topic.problem = "two types" if bag.topics[name].other_type else "unknown type"
    times = {name: topic.times for name, topic in topics.items()}
    total = sum(topic.count for topic in topics.values())
    for time, name, data in tqdm(bag.messages(topics), total=total, leave=False, disable=None):
        topic = topics[name]
        # An odd stride, so that two publishers that take turns are both seen.
        if name in decoders and len(times[name]) % (topic.count // _SAMPLES | 1) == 0:
            with suppress(UnusableError):
                topic.samples.append(Message(name, time, data, decoders[name]).content)
                topic.clock = _clock(header_ns(topic.samples[-1]), time)
        if name in decoders and len(times[name]) < _FIRST_FLAGS and len(data) < _FLAG_BYTES:
            with suppress(UnusableError):
                message = Message(name, time, data, decoders[name])
                topic.first_flags.append(Detector(name, name, flag_fields(topic.type))(message))
        times[name].append(time)
    for name, topic in topics.items():
        if topic.count and not topic.samples:
            topic.problem = topic.problem or "cannot be decoded"
        if len(gaps := np.diff(times[name]) / 1e9):
            topic.interval, topic.long_interval, topic.longest_gap = np.quantile(
                gaps, (0.5, 0.99, 1)
            )
            topic.rate = topic.count * 1e9 / bag.duration_ns
            topic.coverage = gaps.sum() * 1e9 / bag.duration_ns
    return list(topics.values())


def flag_fields(kind: str) -> list[str]:
    """A Kobuki's BumperEvent and its kin also have the number of the sensor."""
    return ["state"] if kind.endswith("Event") else []


def _clock(stamp: int | None, received: int) -> str:
    if not stamp:
        return "no header" if stamp is None else "unset"
    return (
        "bag time"
        if abs(stamp - received) < DIFFERENT_CLOCKS_NS
        else f"other ({stamp / 1e9:.4g} s)"
    )
