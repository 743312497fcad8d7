"""Subscribe to the configured topics with the type and QoS that their publishers have."""

import importlib
import time
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message

from replay_buffer_ros.errors import suggest
from replay_buffer_ros.ingest.arrival import THIS_HOST, Arrivals
from replay_buffer_ros.ingest.messages import Message
from replay_buffer_ros.nodes.direct import take_raw, unspun_group
from replay_buffer_ros.nodes.runtime import TOPIC_DEPTH

_DISCOVERY_S = 3
_FAST_DDS = b"\x01\x0f"
_NO_SEQUENCE = (0, (1 << 64) - 1, None)


@dataclass
class _Topic:
    name: str  # as in the config
    resolved: str
    standing: bool  # a message from before we started still counts
    subscription: Any = None
    offer: tuple[str, bool, bool] | None = None  # the type, reliable, latched
    decode: Any = None
    problem: str | None = None
    publishers: int = 0


class Listener:
    def __init__(
        self, node: Any, arrivals: Arrivals, topics: Iterable[str], standing: Collection[str]
    ) -> None:
        self.topics = {
            name: _Topic(name, node.resolve_topic_name(name), name in standing) for name in topics
        }
        self._node = node
        self._arrivals = arrivals
        self._own_prefix: bytes | None = None
        self._group = unspun_group()
        self._started = time.monotonic()

    def discover(self) -> None:
        for topic in self.topics.values():
            publishers = self._node.get_publishers_info_by_topic(topic.resolved)
            topic.publishers = len(publishers)
            if not publishers:
                continue
            offers = [publisher.qos_profile for publisher in publishers]
            kinds = [publisher.topic_type for publisher in publishers]
            latched = all(o.durability == DurabilityPolicy.TRANSIENT_LOCAL for o in offers)
            offer = (
                topic.offer[0] if topic.offer and topic.offer[0] in kinds else kinds[0],
                all(o.reliability == ReliabilityPolicy.RELIABLE for o in offers),
                latched and topic.standing,
            )
            if offer != topic.offer:
                self._subscribe(topic, offer)
            if topic.subscription is not None:
                self._arrivals.watch(topic.name, self._host_of(publishers))

    def _host_of(self, publishers: list[Any]) -> Hashable:
        """Fast DDS begins each id with its vendor's and a hash of the host."""
        prefixes = {bytes(publisher.endpoint_gid[:4]) for publisher in publishers}
        if len(prefixes) > 1 or not (prefix := prefixes.pop()).startswith(_FAST_DDS):
            return None
        if self._own_prefix is None:
            for own in self._node.get_publishers_info_by_topic("/parameter_events"):
                if (own.node_namespace, own.node_name) == (
                    self._node.get_namespace(),
                    self._node.get_name(),
                ):
                    self._own_prefix = bytes(own.endpoint_gid[:4])
        return THIS_HOST if prefix == self._own_prefix else prefix

    def _subscribe(self, topic: _Topic, offer: tuple[str, bool, bool]) -> None:
        if topic.subscription is not None:
            self._drain(topic)
            self._node.destroy_subscription(topic.subscription)
        topic.offer, topic.subscription, topic.problem = offer, None, None
        type_name, reliable, latched = offer
        qos = QoSProfile(
            depth=TOPIC_DEPTH,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        try:
            package, *_, name = type_name.split("/")
            kind = getattr(importlib.import_module(f"{package}.msg"), name)
            topic.subscription = self._node.create_subscription(
                kind, topic.resolved, lambda _: None, qos, callback_group=self._group, raw=True
            )
        except Exception as error:  # a missing package, or its type support
            topic.problem = (
                f"{topic.resolved} has type {type_name}, which cannot be loaded ({error}); "
                "source the workspace that has it"
            )
            return
        topic.decode = partial(deserialize_message, message_type=kind)

    def drain(self) -> None:
        """Hand over every message that has arrived."""
        for topic in self.topics.values():
            if topic.subscription is not None:
                self._drain(topic)

    def _drain(self, topic: _Topic) -> None:
        subscription, latched = topic.subscription, bool(topic.offer and topic.offer[2])
        for _ in range(TOPIC_DEPTH):
            if (taken := take_raw(subscription)) is None:
                return
            data, info = taken
            arrival = info["received_timestamp"] or time.time_ns()
            sender, sequence = info.get("publisher_gid"), info.get("publication_sequence_number")
            # Jazzy does not say who sent a message, so two publishers' numbers would mix.
            if sequence in _NO_SEQUENCE or (not sender and subscription.get_publisher_count() > 1):
                sequence = None
            sent = info["source_timestamp"] or arrival
            message = Message(topic.name, sent, data, topic.decode, latched)
            self._arrivals.receive(message, arrival, sender and bytes(sender["data"]), sequence)

    def problems(self, optional: Collection[str]) -> dict[str, str]:
        """Say, by topic, why nothing can come from it."""
        found = {name: topic.problem for name, topic in self.topics.items() if topic.problem}
        absent = [t for t in self.topics.values() if not t.publishers and t.name not in optional]
        if absent and time.monotonic() - self._started > _DISCOVERY_S:
            published = [
                name
                for name, _ in self._node.get_topic_names_and_types()
                if name not in ("/rosout", "/parameter_events", "/diagnostics")
                and self._node.count_publishers(name)
            ]
            for topic in absent:
                hint = suggest(topic.resolved, published) if published else "no topic is published"
                found[topic.name] = f"nothing publishes {topic.resolved}; {hint:.300}"
        return found
