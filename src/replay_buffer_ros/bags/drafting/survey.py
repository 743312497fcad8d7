"""Measure a bag's topics: rates, gaps, clocks and the values that a draft goes by."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from tqdm import tqdm

from replay_buffer_ros.bags.reader import Bag
from replay_buffer_ros.config.field_paths import field_names
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.fields import numbers
from replay_buffer_ros.signals.flag import Detector
from replay_buffer_ros.signals.joints import joint_names
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.stamps import DIFFERENT_CLOCKS_NS, header_ns
from replay_buffer_ros.store import Array

COMMAND_NAMES = re.compile(
    r"cmd|command|action|set_?point|teleop|drive|control(?!ler)|joy|servo|pwm"
)
COMMAND_TYPES = (
    "Twist",
    "TwistStamped",
    "JointTrajectory",
    "JointJog",
    "AckermannDriveStamped",
    "Joy",
)
_SAMPLES = 15
_FIRST_FLAGS = 4
_SMALL_BYTES = 10_000


@dataclass(eq=False)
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
    samples: dict[int, Any] = field(
        default_factory=dict
    )  # decoded, by number, from all over the bag
    joints: dict[str, None] = field(default_factory=dict)
    commands: dict[int, Array] = field(
        default_factory=dict
    )  # every message's numbers, if it may be one

    @property
    def kind(self) -> str:
        return self.type.rpartition("/")[2]

    @property
    def contents(self) -> list[Any]:
        return list(self.samples.values())

    @property
    def may_command(self) -> bool:
        return bool(COMMAND_NAMES.search(self.name.lower())) or self.kind in COMMAND_TYPES


def survey(bag: Bag) -> list[TopicSurvey]:
    topics = {
        name: TopicSurvey(name, topic.type, topic.count, topic.latched)
        for name, topic in sorted(bag.topics.items())
    }
    decoders = {}
    for name, topic in topics.items():
        try:
            decoders[name] = bag.decoder(name), topic.may_command
        except UnusableError:
            topic.problem = "two types" if bag.topics[name].other_type else "unknown type"
    total = sum(topic.count for topic in topics.values())
    messages = chain.from_iterable(bag.runs(topics))
    for time, name, data in tqdm(messages, total=total, leave=False, disable=None):
        topic = topics[name]
        if name in decoders:
            decode, may_command = decoders[name]
            with suppress(UnusableError):
                _look_at(
                    topic,
                    Message(name, time, data, decode),
                    may_command and len(data) < _SMALL_BYTES,
                )
        topic.times.append(time)
    for topic in topics.values():
        if topic.count and not topic.samples:
            topic.problem = topic.problem or "cannot be decoded"
        gaps = np.diff(topic.times) / 1e9
        if len(gaps := gaps[gaps >= 0]) and bag.played_ns:
            topic.interval, topic.long_interval, topic.longest_gap = np.quantile(
                gaps, (0.5, 0.99, 1)
            )
            topic.rate = topic.count * 1e9 / bag.played_ns
            topic.coverage = gaps.sum() * 1e9 / bag.played_ns
    return list(topics.values())


def _look_at(topic: TopicSurvey, message: Message, may_command: bool) -> None:
    """An axis or a joint may be commanded only once, so each command is read."""
    number = len(topic.times)
    if number < _FIRST_FLAGS and len(message.payload) < _SMALL_BYTES:
        with suppress(UnusableError):
            topic.first_flags.append(
                Detector(topic.name, topic.name, flag_fields(topic.type))(message)
            )
    # An odd stride, so that two publishers that take turns are both seen.
    is_sample = number % (topic.count // _SAMPLES | 1) == 0
    if is_sample:
        topic.samples[number] = message.content
        topic.clock = _clock(message.content, message.time)
    if may_command:
        topic.commands[number] = numbers(message.content)
    if (is_sample or may_command) and {"name", "joint_names"} & {*field_names(message.content)}:
        topic.joints |= dict.fromkeys(joint_names(message.content))


def flag_fields(kind: str) -> list[str]:
    """A Kobuki's BumperEvent and its kin also have the number of the sensor."""
    return ["state"] if kind.endswith("Event") else []


def _clock(content: Any, received: int) -> str:
    if (stamp := header_ns(content)) is None:
        return "unset" if "header" in field_names(content) else "no header"
    is_same = abs(stamp - received) < DIFFERENT_CLOCKS_NS
    return "bag time" if is_same else f"other ({stamp / 1e9:.4g} s)"
