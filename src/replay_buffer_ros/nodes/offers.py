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


def common_offer(publishers: Sequence[Any], standing: bool, just_found: bool) -> Offer:
    """Suit all the publishers, but first fetch what the latched ones hold, if that counts."""
    profiles = [each.qos_profile for each in publishers]
    holding = [each for each in profiles if each.durability == DurabilityPolicy.TRANSIENT_LOCAL]
    latched = standing and bool(holding) and (just_found or len(holding) == len(profiles))
    suited = holding if latched else profiles
    reliable = all(each.reliability == ReliabilityPolicy.RELIABLE for each in suited)
    return Offer(publishers[0].topic_type, reliable, latched)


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
