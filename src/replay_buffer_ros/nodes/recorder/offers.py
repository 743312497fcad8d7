"""What a topic's publishers announce, and the subscription that suits them.

A reliable subscription does not hear a best-effort publisher, nor a latched one a volatile
publisher. Our other policies are the defaults, which every publisher satisfies.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from replay_buffer_ros.nodes.runtime import TOPIC_DEPTH


class Offer(NamedTuple):
    type_name: str
    reliable: bool
    latched: bool

    @property
    def qos(self) -> QoSProfile:
        return QoSProfile(
            depth=TOPIC_DEPTH,
            reliability=ReliabilityPolicy["RELIABLE" if self.reliable else "BEST_EFFORT"],
            durability=DurabilityPolicy["TRANSIENT_LOCAL" if self.latched else "VOLATILE"],
        )


def _latching(publishers: Sequence[Any]) -> list[Any]:
    return [p for p in publishers if p.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL]


def common_offer(publishers: Sequence[Any], standing: bool) -> Offer:
    """Suit all the publishers. `standing`: a message from before we subscribed still counts."""
    reliable = all(p.qos_profile.reliability == ReliabilityPolicy.RELIABLE for p in publishers)
    latched = standing and len(_latching(publishers)) == len(publishers)
    return Offer(publishers[0].topic_type, reliable, latched)


def latched_offer(publishers: Sequence[Any]) -> Offer | None:
    """Suit the latched publishers, where volatile ones keep the common offer from doing so."""
    holding = _latching(publishers)
    return common_offer(holding, standing=True) if 0 < len(holding) < len(publishers) else None


def built_differently(publishers: Sequence[Any], subscription: Any) -> list[Any]:
    """DDS matches types by name alone, so these would deliver other fields' bytes as ours."""
    ours = subscription.topic_type_hash
    # Humble, micro-ROS and plain DDS programs announce no hash.
    return [
        each
        for each in publishers
        if each.topic_type == subscription.topic_type
        and each.topic_type_hash.version == ours.version > 0
        and each.topic_type_hash != ours
    ]
