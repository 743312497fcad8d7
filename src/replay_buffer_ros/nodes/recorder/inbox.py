"""One topic's raw messages, each taken once, across the subscriptions that its publishers need."""

import time
from collections import deque
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from replay_buffer_ros.nodes.compat.direct import take_raw, unspun_group
from replay_buffer_ros.nodes.recorder.offers import Offer
from replay_buffer_ros.nodes.runtime import TOPIC_DEPTH


class Taken(NamedTuple):
    data: bytes
    info: dict[str, Any]
    sent: int
    arrival: int


class Inbox:
    """What has not been taken is lost when a subscription is replaced."""

    def __init__(self, node: Any, topic: str) -> None:
        self.subscription: Any = None
        self.fetcher_offer: Offer | None = None
        self._create = partial(
            node.create_subscription, topic=topic, callback_group=unspun_group(), raw=True
        )
        self._destroy = node.destroy_subscription
        self._subscribed_latched = False
        self._fetcher: Any = None
        self._fetched: deque[int] = deque(maxlen=TOPIC_DEPTH)  # when its messages were sent
        self._newest = 0  # when the last message was sent
        self._heard_until = 0  # by earlier subscriptions

    @property
    def latched(self) -> bool:
        return self._subscribed_latched or self._fetcher is not None

    def subscribe(self, kind: type, offer: Offer) -> None:
        self.subscription = self._create(kind, callback=_ignore, qos_profile=offer.qos)
        self._subscribed_latched, self._heard_until = offer.latched, self._newest

    def fetch_with(self, offer: Offer | None) -> None:
        """Keep a second subscription for latched messages, which a volatile one does not get."""
        if self._fetcher is not None:
            self._destroy(self._fetcher)
        self.fetcher_offer, self._fetcher = offer, None
        if offer is not None:
            kind = self.subscription.msg_type
            self._fetcher = self._create(kind, callback=_ignore, qos_profile=offer.qos)

    def unsubscribe(self) -> None:
        self.fetch_with(None)
        if self.subscription is not None:
            self._destroy(self.subscription)
        self.subscription = None

    def take(self) -> list[Taken]:
        taken = _take_all(self.subscription)
        if self._subscribed_latched:  # an old goal must not replace a newer one
            taken = [each for each in taken if each.sent > self._heard_until]
        if self._fetched:
            taken = [each for each in taken if each.sent not in self._fetched]
        newest = taken[-1].sent if taken else self._newest
        fetched = [each for each in _take_all(self._fetcher) if each.sent > newest]
        self._fetched.extend(each.sent for each in fetched)
        self._newest = fetched[-1].sent if fetched else newest
        return taken + fetched


def _take_all(subscription: Any) -> list[Taken]:
    taken = []
    if subscription is not None:
        for data, info in islice(iter(partial(take_raw, subscription), None), TOPIC_DEPTH):
            arrival = info["received_timestamp"] or time.time_ns()
            taken.append(Taken(data, info, info["source_timestamp"] or arrival, arrival))
    return taken


def _ignore(_: object) -> None:
    """Messages are taken without an executor, so no callback runs."""
