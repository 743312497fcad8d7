"""Minibatches from a running buffer node."""

import json
import random
import threading
import time
import uuid
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from numpy.typing import ArrayLike

from replay_buffer_ros.checks import check_name, check_number
from replay_buffer_ros.errors import InvalidInputError, NotReadyError, ReplayBufferError
from replay_buffer_ros.nodes import interfaces
from replay_buffer_ros.nodes.runtime import LARGE_REPLY_BYTES, LARGE_SAMPLE
from replay_buffer_ros.nodes.service.caller import Caller
from replay_buffer_ros.nodes.service.local_access import LocalAccess
from replay_buffer_ros.sampling.batches import Augmentation, BatchSource
from replay_buffer_ros.sampling.frames.packing import Unpacker
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.native import random_state
from replay_buffer_ros.sampling.select.selection import checked_priorities
from replay_buffer_ros.sampling.transforms.relabel import RewardFunction
from replay_buffer_ros.store import plain_json

_REMOTE = "remote"  # an identity that matches no buffer
_WAIT_S = 0.01
_CLOSE_S = 0.2


class ReplayClient(BatchSource):
    """A `Sampler` over the service. It needs no spinning, and works inside a callback.

    Args:
        node: Your node, whose namespace and domain the client then shares.
        server: The buffer node's name.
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
        server: str = "replay_buffer",
        *,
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
        description = {
            "name": None if name is None else check_name("sampler", name),
            "client": uuid.uuid4().hex if name is None else "",
            "buffers": [f"live@{snapshot}"] if snapshot else list(buffers),
            "options": asdict(self.options),
            "packed": True,
        }
        self._sampler = json.dumps(plain_json("the options", description))
        self._timeout = check_number("timeout", timeout, 0.001)
        self._identity = "" if local else _REMOTE
        self._local: LocalAccess | None = None
        self._unpacker = Unpacker(self.options)
        self._sample_bytes = 0  # in the last reply
        self._request_ids = random.Random()
        # Kept here, so that neither other clients nor a restart of the node change the draws.
        self._random_state = int(random_state(self.options.seed)[0])
        self._drawing, self._decoding = threading.Lock(), threading.Lock()
        self._has_own_sampler = False
        self._is_unnamed = name is None
        place = () if node is None else (node.get_namespace(), node.context.get_domain_id())
        self._caller = Caller(server, *place)
        self._close = weakref.finalize(self, self._caller.close)

    def _fetch(self, batch_size: int, count: int, timeout: float | None) -> Batch:
        deadline = time.monotonic() + (self._timeout if timeout is None else timeout)
        request = interfaces.Sample.Request(
            batch_size=batch_size, count=count, request_id=self._request_ids.getrandbits(63) + 1
        )
        while True:
            try:
                batch = self._sample(request, self._identity)
                if "seed" in batch and self._local is not None:
                    return self._gather(self._local, batch) or self._sample(request, _REMOTE)
                return batch
            except NotReadyError:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(_WAIT_S)

    def _gather(self, local: LocalAccess, reply: Batch) -> Batch | None:
        try:
            with self._decoding:
                return local.gather(reply)
        except InvalidInputError:
            raise
        except (ReplayBufferError, OSError):  # the files have gone from under us
            self._local, self._identity = None, _REMOTE
            return None

    def _sample(self, request: Any, identity: str) -> Batch:
        request.sampler, request.identity = self._sampler, identity
        expected = request.batch_size * request.count * self._sample_bytes
        service = LARGE_SAMPLE if expected > LARGE_REPLY_BYTES else "sample"
        with self._drawing:
            request.random_state = self._random_state
            response = self._caller.call(
                interfaces.Sample, service, request, self._timeout, expected
            )
            interfaces.raise_reported(response)
            self._random_state = response.random_state or self._random_state
        self._has_own_sampler = self._is_unnamed
        if response.paths:
            try:
                self._local = LocalAccess(response.paths, self.options)
                self._identity = self._local.identity
            except (ReplayBufferError, OSError):  # another host, or no permission
                self._identity = _REMOTE
        batch = interfaces.read_message(response.batch)
        if "id" in batch:
            self._sample_bytes = len(response.batch.data) // len(batch["id"])
        with self._decoding:
            return self._unpacker.unpack(batch)

    def _fetch_statistics(self) -> Batch:
        return self._sample(interfaces.Sample.Request(statistics=True), _REMOTE)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> int:
        keys, values = checked_priorities(ids, priorities)
        if not self.options.prioritized:
            return 0
        request = interfaces.UpdatePriorities.Request(
            sampler=self._sampler,
            ids=interfaces.packed("q", keys),
            priorities=interfaces.packed("d", values),
        )
        kind = interfaces.UpdatePriorities
        response = self._caller.call(kind, "update_priorities", request, self._timeout)
        interfaces.raise_reported(response)
        return int(response.stale)

    def status(self) -> dict[str, Any]:
        """What `replay-buffer status --json` prints."""
        return self._caller.status(self._timeout)

    def close(self) -> None:
        if self._has_own_sampler:
            self._has_own_sampler = False
            request = interfaces.Sample.Request(sampler=self._sampler, close=True)
            with suppress(ReplayBufferError):  # otherwise the node forgets it in time
                self._caller.call(interfaces.Sample, "sample", request, _CLOSE_S)
        self._close()
        self._local = None
