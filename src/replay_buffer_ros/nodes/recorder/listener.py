"""Subscribe to the configured topics with the type and QoS that their publishers have."""

import importlib
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rclpy.serialization import deserialize_message

from replay_buffer_ros.errors import InvalidInputError, suggest
from replay_buffer_ros.nodes.compat.direct import RclError
from replay_buffer_ros.nodes.compat.interface_build import provide_tf_messages
from replay_buffer_ros.nodes.recorder.inbox import Inbox
from replay_buffer_ros.nodes.recorder.offers import (
    Offer,
    built_differently,
    common_offer,
    latched_offer,
)
from replay_buffer_ros.nodes.recorder.roster import Roster
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.steps.arrival import THIS_HOST, Arrivals
from replay_buffer_ros.steps.clocks import CLOCK_TOPIC
from replay_buffer_ros.steps.items import Handover, Loss
from replay_buffer_ros.steps.timeline import Timeline

_DISCOVERY_S = 3
_CLOCK_JUMP_NS = 200_000_000
_FAST_DDS = b"\x01\x0f"
_NO_SEQUENCE = (0, (1 << 64) - 1, None)


@dataclass
class _Topic:
    name: str  # as in the config; rclpy applies the remapping rules to it
    resolved: str
    standing: bool  # a message from before we started still counts
    inbox: Inbox
    offer: Offer | None = None
    endpoint: Any = None  # our subscription, as others see it
    problem: str | None = None  # why its messages cannot be used
    doubt: str | None = None
    publishers: int = 0
    matched: int = 0  # publishers that the subscription had when it last gave a message
    roster: Roster = field(default_factory=Roster)  # as it was when it last had publishers


class Listener:
    def __init__(
        self, node: Any, arrivals: Arrivals, topics: Iterable[str], line: Timeline
    ) -> None:
        config, human = line.config, line.config.intervention
        static = {each.spec.static_topic for each in line.sensors if each.spec.tf}
        standing = {*(each.topic for each in line.sensors), *config.labels.values(), *static}
        standing |= {human.control.topic} if human else set()
        self._optional = {name for name, flag in line.ends.items() if flag.topic == name} | static
        topics = [*topics, *[CLOCK_TOPIC] * (config.step.clock == "sim")]
        if static.intersection(topics):
            provide_tf_messages()
        self.topics = {
            name: _Topic(name, _resolved(node, name), name in standing, Inbox(node, name))
            for name in topics
        }
        self._node = node
        self._arrivals = arrivals
        self._own_prefix: bytes | None = None
        self._started = time.monotonic()
        self._boot_time = time.time_ns() - time.monotonic_ns()

    def discover(self) -> None:
        for topic in self.topics.values():
            everyone = self._node.get_publishers_info_by_topic(topic.name)
            topic.publishers = len(everyone)
            topic.matched = min(topic.matched, len(everyone))  # so that `_drain` sees the next one
            if not everyone:
                continue
            chosen = self._choose_type(topic, everyone)
            publishers = [each for each in everyone if each.topic_type == chosen]
            self._notice_handover(topic, everyone)
            if (offer := common_offer(publishers, topic.standing)) != topic.offer:
                self._subscribe(topic, offer)
            if topic.inbox.subscription is not None:
                fetching = latched_offer(publishers) if topic.standing else None
                if fetching != topic.inbox.fetcher_offer:
                    self._drain(topic)
                    topic.inbox.fetch_with(fetching)
                self._check_definition(topic, publishers)
                self._arrivals.watch(topic.name, self._host_of(publishers))

    def _notice_handover(self, topic: _Topic, publishers: list[Any]) -> None:
        before = topic.roster.live
        topic.roster.update(publishers)
        if gone := before - topic.roster.live:
            self._arrivals.push(Handover(topic.name, time.time_ns(), gone, topic.roster.live))

    def _choose_type(self, topic: _Topic, publishers: list[Any]) -> str:
        types = {each.topic_type for each in publishers}
        if len(types) > 1:  # such as Twist and TwistStamped: the robot obeys only one of them
            subscribers = self._node.get_subscriptions_info_by_topic(topic.name)
            types = types & {s.topic_type for s in subscribers if not self._is_own(s)} or types
        present = topic.offer.type_name if topic.offer else ""
        chosen = present if present in types else min(types)
        topic.doubt = None
        if len(types) > 1:
            topic.doubt = f"{topic.resolved} has types {sorted(types)}; only {chosen} is recorded"
        return chosen

    def _check_definition(self, topic: _Topic, publishers: list[Any]) -> None:
        if topic.endpoint is None:
            subscribers = self._node.get_subscriptions_info_by_topic(topic.name)
            # One that we have just replaced may still be listed.
            present = [
                s for s in subscribers if topic.offer and s.topic_type == topic.offer.type_name
            ]
            topic.endpoint = next(filter(self._is_own, present), None)
        strangers = built_differently(publishers, topic.endpoint) if topic.endpoint else []
        topic.problem = None
        if strangers:
            topic.problem = (
                f"node {strangers[0].node_name} publishes {topic.resolved} with another definition "
                f"of {strangers[0].topic_type} than ours; build both from the same .msg files"
            )

    def _is_own(self, endpoint: Any) -> bool:
        node = self._node
        return bool(
            endpoint.node_name == node.get_name()
            and endpoint.node_namespace == node.get_namespace()
        )

    def _host_of(self, publishers: list[Any]) -> Hashable:
        """Fast DDS begins each id with its vendor's and a hash of the host."""
        prefixes = {bytes(publisher.endpoint_gid[:4]) for publisher in publishers}
        if len(prefixes) > 1 or not (prefix := prefixes.pop()).startswith(_FAST_DDS):
            return None
        if self._own_prefix is None:
            for each in self._node.get_publishers_info_by_topic("/parameter_events"):
                if self._is_own(each):
                    self._own_prefix = bytes(each.endpoint_gid[:4])
        return THIS_HOST if prefix == self._own_prefix else prefix

    def _subscribe(self, topic: _Topic, offer: Offer) -> None:
        self._drain(topic)
        topic.inbox.unsubscribe()
        topic.offer, topic.endpoint = offer, None
        try:
            topic.inbox.subscribe(message_type(offer.type_name), offer)
        except Exception as error:  # a missing package, or its type support
            topic.problem = (
                f"{topic.resolved} has type {offer.type_name}, which cannot be loaded ({error}); "
                "source the workspace that has it"
            )
            # Or a bumper that we cannot hear would be stored as never pressed.
            self._arrivals.push(Loss(topic.name, time.time_ns()))

    def catch_up(self) -> int:
        """Drain, and return a time by which that has taken all that had arrived."""
        before = time.monotonic_ns()
        now = time.time_ns()
        if time.monotonic_ns() - before < _CLOCK_JUMP_NS // 2:  # else we were frozen in between
            if abs(now - before - self._boot_time) > _CLOCK_JUMP_NS:
                self._arrivals.clock_jumped()
            self._boot_time = now - before
        self.drain()
        return now

    def drain(self) -> None:
        """Hand over every message that has arrived."""
        for topic in self.topics.values():
            self._drain(topic)

    def _drain(self, topic: _Topic) -> None:
        if not (taken := topic.inbox.take()):
            return
        subscription = topic.inbox.subscription
        matched = subscription.get_publisher_count()
        if matched > topic.matched and (
            publishers := self._node.get_publishers_info_by_topic(topic.name)
        ):
            self._check_definition(topic, publishers)
            self._notice_handover(topic, publishers)
        topic.matched = matched
        decode = partial(_decode, subscription.msg_type, topic.problem)
        for data, info, sent, arrival in taken:
            gid, sequence = info.get("publisher_gid"), info.get("publication_sequence_number")
            sender = gid and bytes(gid["data"])
            # Jazzy does not say who sent a message, so two publishers' numbers would mix.
            if sequence in _NO_SEQUENCE or (not sender and matched > 1):
                sequence = None
            senders = topic.roster.senders(sender)
            message = Message(topic.name, sent, data, decode, topic.inbox.latched, senders)
            self._arrivals.receive(message, arrival, sender, sequence)
        if topic.problem:  # a level that we could not read may hold until the next message
            self._arrivals.push(Loss(topic.name, time.time_ns()))

    def problems(self) -> dict[str, str]:
        """Say, by topic, why nothing can come from it."""
        found = {t.name: text for t in self.topics.values() if (text := t.problem or t.doubt)}
        absent = [
            t for t in self.topics.values() if not t.publishers and t.name not in self._optional
        ]
        if absent and time.monotonic() - self._started > _DISCOVERY_S:
            published = [
                name
                for name, _ in self._node.get_topic_names_and_types()
                if name not in ("/rosout", "/parameter_events", "/diagnostics")
                and self._node.count_publishers(name)
            ]
            for topic in absent:
                if topic.resolved in published:  # since the last `discover`
                    continue
                hint = suggest(topic.resolved, published) if published else "no topic is published"
                hint = "its publisher has gone" if topic.offer else hint
                found[topic.name] = f"nothing publishes {topic.resolved}; {hint:.300}"
        return found

    def has_left(self, name: str) -> bool:
        return bool(self.topics[name].offer and not self.topics[name].publishers)


def message_type(name: str) -> type:
    package, *_, kind = name.split("/")
    found: type = getattr(importlib.import_module(f"{package}.msg"), kind)
    return found


def _resolved(node: Any, name: str) -> str:
    try:
        return str(node.resolve_topic_name(name))
    except RclError:
        raise InvalidInputError(f"{name!r} is not a ROS 2 topic name") from None


def _decode(kind: type, problem: str | None, data: bytes) -> Any:
    if problem:
        raise ValueError(problem)
    return deserialize_message(data, kind)
