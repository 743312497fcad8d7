"""A client's batches from the buffer node: sent whole, or as ids where the files are at hand."""

import json
import random
import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from replay_buffer_ros.errors import InvalidInputError, ReplayBufferError
from replay_buffer_ros.nodes import interfaces
from replay_buffer_ros.nodes.service.caller import Caller
from replay_buffer_ros.nodes.service.local_access import LocalAccess
from replay_buffer_ros.sampling.frames.packing import Unpacker
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.native import random_state
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.store import Array, Rows, plain_json

_REMOTE = "remote"  # an identity that matches no buffer
_CLOSE_S = 0.2


def description(name: str | None, labels: Sequence[str], options: Options) -> str:
    described = {
        "name": name,
        "client": uuid.uuid4().hex if name is None else "",
        "buffers": list(labels),
        "options": asdict(options),
        "packed": True,
    }
    return json.dumps(plain_json("the options", described))


class FromService:
    """`sampler` comes from `description`."""

    def __init__(
        self, caller: Caller, sampler: str, options: Options, timeout: float, local: bool
    ) -> None:
        self._caller, self._sampler, self._options, self._timeout = (
            caller,
            sampler,
            options,
            timeout,
        )
        self._identity = "" if local else _REMOTE
        self._local: LocalAccess | None = None
        self._unpacker = Unpacker(options)
        self._sample_bytes = 0  # in the last reply
        self._request_ids = random.Random()
        # Kept here, so that neither other clients nor a restart of the node change the draws.
        self._random_state = int(random_state(options.seed)[0])
        self._drawing, self._decoding = threading.Lock(), threading.Lock()
        self._has_own_sampler = False
        self._is_unnamed = json.loads(sampler)["name"] is None

    def fetch(self, batch_size: int, count: int) -> Batch:
        request = interfaces.Sample.Request(
            batch_size=batch_size, count=count, request_id=self._request_ids.getrandbits(63) + 1
        )
        batch = self._sample(request, self._identity)
        if "seed" in batch and self._local is not None:
            return self._gather(self._local, batch) or self._sample(request, _REMOTE)
        return batch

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
        with self._drawing:
            request.random_state = self._random_state
            response = self._caller.call(
                interfaces.Sample, "sample", request, self._timeout, expected
            )
            interfaces.raise_reported(response)
            self._random_state = response.random_state or self._random_state
        self._has_own_sampler = self._is_unnamed
        if response.paths:
            try:
                self._local = LocalAccess(response.paths, self._options)
                self._identity = self._local.identity
            except (ReplayBufferError, OSError):  # another host, or no permission
                self._identity = _REMOTE
        batch = interfaces.read_message(response.batch)
        if "id" in batch:
            self._sample_bytes = len(response.batch.data) // len(batch["id"])
        with self._decoding:
            return self._unpacker.unpack(batch)

    def statistics(self) -> Batch:
        return self._sample(interfaces.Sample.Request(statistics=True), _REMOTE)

    def update_priorities(self, ids: Rows, priorities: Array) -> int:
        request = interfaces.UpdatePriorities.Request(
            sampler=self._sampler,
            ids=interfaces.packed("q", ids),
            priorities=interfaces.packed("d", priorities),
        )
        kind = interfaces.UpdatePriorities
        response = self._caller.call(kind, "update_priorities", request, self._timeout)
        interfaces.raise_reported(response)
        return int(response.stale)

    def status(self) -> dict[str, Any]:
        return self._caller.status(self._timeout)

    def close(self) -> None:
        if self._has_own_sampler:
            self._has_own_sampler = False
            request = interfaces.Sample.Request(sampler=self._sampler, close=True)
            with suppress(ReplayBufferError):  # otherwise the node forgets it in time
                self._caller.call(interfaces.Sample, "sample", request, _CLOSE_S)
        self._caller.close()
        self._local = None
