"""Which of a topic's listed publishers are still there."""

from collections.abc import Sequence
from typing import Any

_PROCESS_BYTES = 12  # of a publisher's id, which name its DDS participant


class Roster:
    """A killed publisher stays listed for 20 s, so its restart shows only as a newer namesake."""

    def __init__(self) -> None:
        self.live: frozenset[bytes] = frozenset()
        self._listed: frozenset[bytes] = frozenset()
        self._updates = 0
        self._found: dict[bytes, int] = {}  # in which update each process first had a publisher

    def senders(self, sender: bytes | None) -> frozenset[bytes]:
        """Who a message may be from. Jazzy gives no id, and Cyclone DDS not the graph's."""
        given = frozenset([sender] if sender else [])
        return given if sender in self._listed else given | self.live

    def update(self, publishers: Sequence[Any]) -> None:
        self._updates += 1
        nodes = {bytes(each.endpoint_gid): _node_of(each) for each in publishers}
        self._listed = frozenset(nodes)
        found = {gid: self._found.get(gid[:_PROCESS_BYTES], self._updates) for gid in nodes}
        self._found = {gid[:_PROCESS_BYTES]: update for gid, update in found.items()}
        newest = {nodes[gid]: found[gid] for gid in sorted(nodes, key=found.__getitem__)}
        self.live = frozenset(gid for gid, node in nodes.items() if found[gid] == newest[node])


def _node_of(publisher: Any) -> object:
    if publisher.node_name.startswith("_"):  # such as _NODE_NAME_UNKNOWN_, which many may share
        return bytes(publisher.endpoint_gid)
    return publisher.node_namespace, publisher.node_name
