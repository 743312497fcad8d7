"""Minibatches from running buffer nodes."""

import time
import weakref
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from replay_buffer_ros.checks import check_name, check_number
from replay_buffer_ros.errors import InvalidInputError, NotReadyError
from replay_buffer_ros.nodes.mirror.fleet import Fleet
from replay_buffer_ros.nodes.mirror.route import FromMirrors
from replay_buffer_ros.nodes.service.caller import Caller
from replay_buffer_ros.nodes.service.route import FromService, description
from replay_buffer_ros.paths import PathLike, full_path
from replay_buffer_ros.sampling.batches import Augmentation, BatchSource
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.select.selection import checked_priorities
from replay_buffer_ros.sampling.transforms.relabel import RewardFunction

_WAIT_S = 0.01


class ReplayClient(BatchSource):
    """A `Sampler` over the service. It needs no spinning, and works inside a callback.

    Args:
        node: Your node, whose namespace and domain the client then shares.
        server: The buffer node's name. With `mirror`, it may be a list of several robots'.
        mirror: A directory here, to which each step is copied once and which is then sampled.
        mirror_capacity: For a mirror that is to keep more ordinary steps than its source.
        name: Clients with the same name and options share priorities, which the node saves,
            and the update budget. Without one they share nothing.
        buffers: "live", or names from the config's `serve`; add "@name" for a snapshot.
        snapshot: Short for `buffers=["live@<snapshot>"]`.
        timeout: Seconds that a call may take, retries and waiting for steps included.
        local: Gather large batches from the buffer's files, if this host has the very same ones.
        reward_fn: As for `Sampler`. It runs in this process.
        augment: As for `Sampler`. It runs in this process.
        **options: As for `Sampler`.
    """

    def __init__(
        self,
        node: Any = None,
        server: str | Sequence[str] = "replay_buffer",
        *,
        mirror: PathLike | None = None,
        mirror_capacity: int | None = None,
        name: str | None = None,
        buffers: Sequence[str] = ("live",),
        snapshot: str | None = None,
        timeout: float = 10.0,
        local: bool = True,
        reward_fn: RewardFunction | None = None,
        augment: Augmentation | None = None,
        **options: Any,
    ) -> None:
        super().__init__(options, reward_fn, augment)
        if isinstance(node, str):
            raise InvalidInputError(f"the first argument is your node; pass server={node!r}")
        name = None if name is None else check_name("sampler", name)
        labels = [f"live@{snapshot}"] if snapshot else list(buffers)
        self._timeout = timeout = check_number("timeout", timeout, 0.001)
        place = () if node is None else (node.get_namespace(), node.context.get_domain_id())
        self._route: FromMirrors | FromService
        if mirror is not None:
            self.options.check_buffers(
                len(labels) * (1 if isinstance(server, str) else len(server))
            )
            fleet = Fleet(full_path(mirror), server, labels, mirror_capacity, place)
            self._route = FromMirrors(fleet, self.options, name, timeout)
        elif isinstance(server, str) and mirror_capacity is None:
            sampler = description(name, labels, self.options)
            self._route = FromService(Caller(server, *place), sampler, self.options, timeout, local)
        else:
            raise InvalidInputError("several servers, and mirror_capacity, need mirror=DIR")
        self._close = weakref.finalize(self, self._route.close)

    def _fetch(self, batch_size: int, count: int, timeout: float | None) -> Batch:
        deadline = None
        while True:
            try:
                return self._route.fetch(batch_size, count)
            except NotReadyError:
                deadline = deadline or time.monotonic() + (
                    self._timeout if timeout is None else timeout
                )
                if time.monotonic() >= deadline:
                    raise
            time.sleep(_WAIT_S)

    def _fetch_statistics(self) -> Batch:
        return self._route.statistics()

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> int:
        checked = checked_priorities(ids, priorities)
        return self._route.update_priorities(*checked) if self.options.prioritized else 0

    def status(self) -> dict[str, Any]:
        """What `replay-buffer status --json` prints; with mirrors, each one's progress and lag."""
        return self._route.status()

    def close(self) -> None:
        self._close()
