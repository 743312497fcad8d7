"""The `sample` and `update_priorities` services."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from replay_buffer_ros.checks import check_choice, check_count, check_form
from replay_buffer_ros.errors import InvalidInputError, NotReadyError, ReplayBufferError
from replay_buffer_ros.nodes.compat.direct import Responder, unspun_group
from replay_buffer_ros.nodes.interfaces import Sample, UpdatePriorities, fill_message, report
from replay_buffer_ros.nodes.runtime import LARGE_SAMPLE, LARGE_SAMPLE_QOS, SERVICE_QOS
from replay_buffer_ros.nodes.service.local_access import LARGE_BATCH_BYTES, identity
from replay_buffer_ros.sampling.batches import check_request
from replay_buffer_ros.sampling.engine import SAVE_PERIOD_S, Engine
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.store import MAX_BUFFERS, ReplayBuffer

LIVE = "live"
# Recording waits while a reply is built, so its size is limited.
MAX_REPLY_BATCHES = 1 << 16
MAX_REPLY_BYTES = 256 << 20
MAX_SAMPLERS = 32
_MAX_SAMPLER_TEXT = 256 << 10


@dataclass
class _Served:
    name: str
    engine: Engine
    identity: str
    last_request: int = 0
    position_before: tuple[int, int] = (0, 0)


class Samplers:
    """Answers requests. Each distinct description of a sampler gets its own state."""

    def __init__(
        self,
        live: Callable[[], ReplayBuffer | None],
        others: Mapping[str, ReplayBuffer],
        catch_up: Callable[[], object],
        warn: Callable[[str], object],
    ) -> None:
        self._live = live
        self._others = others
        self._catch_up = catch_up
        self._warn = warn
        self._samplers: dict[str, _Served] = {}
        self.sample = _reporting(self._sample)
        self.update_priorities = _reporting(self._update)

    def _served(self, text: str) -> _Served:
        served = self._samplers.pop(text, None) or self._create(text)
        self._samplers[text] = served  # so the least recently used comes first
        if len(self._samplers) > MAX_SAMPLERS:
            self._save(self._samplers.pop(next(iter(self._samplers))))
        return served

    def _create(self, text: str) -> _Served:
        name, labels, options = _parse_description(text)
        opened = {label: self._buffer(label) for label in dict.fromkeys(labels)}
        buffers = [opened[label] for label in labels]
        for namesake in self._samplers.values():
            if namesake.name == name:  # a learner that changed an option keeps its priorities
                self._save(namesake)
        engine = Engine(buffers, options, name)
        return _Served(name, engine, identity(buffers))

    def _buffer(self, label: str) -> ReplayBuffer:
        name, _, snapshot = label.partition("@")
        check_choice("buffer", name, [LIVE, *self._others])
        if (buffer := self._live() if name == LIVE else self._others[name]) is None:
            raise NotReadyError("the buffer holds 0 transitions: no step has been recorded yet")
        return ReplayBuffer.open(buffer.path, snapshot=snapshot) if snapshot else buffer

    def _sample(self, request: Any, response: Any) -> None:
        self._catch_up()
        served = self._served(request.sampler)
        if not request.identity:
            response.paths = [str(source.buffer.path) for source in served.engine.sources]
        batch = served.engine.statistics() if request.statistics else self._draw(served, request)
        fill_message(response.batch, batch)

    def _draw(self, served: _Served, request: Any) -> Batch:
        engine, (size, count) = served.engine, check_request(request.batch_size, request.count)
        check_count("the number of batches in one call", count, most=MAX_REPLY_BATCHES)
        if request.request_id and request.request_id == served.last_request:
            engine.selector.position = served.position_before
        served.last_request, served.position_before = request.request_id, engine.selector.position
        large = engine.options.episodes or size * count * engine.sample_bytes >= LARGE_BATCH_BYTES
        if not large or request.identity != served.identity:
            return engine.fetch(size, count, MAX_REPLY_BYTES)
        drawn = engine.select(size, count, MAX_REPLY_BYTES)
        reply = {
            "id": drawn.ids,
            "weight": drawn.weights,
            "seed": np.array([drawn.seed], np.uint64),
        }
        return reply | (engine.statistics() if engine.options.normalize else {})

    def _update(self, request: Any, response: Any) -> None:
        engine = self._served(request.sampler).engine
        response.stale = engine.update_priorities(request.ids, request.priorities)

    def maintain(self) -> None:
        for served in self._samplers.values():
            self._save(served, SAVE_PERIOD_S)
            # A learner that has gone away must not keep evicted chunks on the disk.
            with suppress(ReplayBufferError, OSError):  # reported with its next request
                served.engine.refresh()

    def close(self) -> None:
        for served in self._samplers.values():
            self._save(served)

    def _save(self, served: _Served, after_s: float = 0) -> None:
        try:
            served.engine.save(after_s)
        except (ReplayBufferError, OSError) as error:
            self._warn(f"cannot save {served.name!r}'s priorities: {error}")

    def status(self) -> list[dict[str, Any]]:
        return [
            {
                "name": served.name,
                "batches": (selector := served.engine.selector).batches,
                "updates_per_step": selector.batches / max(selector.new_steps, 1),
                "stale_updates": selector.stale_updates,
            }
            for served in self._samplers.values()
        ]


class SampleServices(Samplers):
    """The samplers behind a node's services."""

    def __init__(
        self,
        node: Any,
        live: Callable[[], ReplayBuffer | None],
        others: Mapping[str, ReplayBuffer],
        catch_up: Callable[[], object],
    ) -> None:
        super().__init__(live, others, catch_up, node.get_logger().warning)
        group = unspun_group()
        services = [
            node.create_service(kind, f"~/{name}", handler, qos_profile=qos, callback_group=group)
            for kind, name, handler, qos in (
                (Sample, "sample", self.sample, SERVICE_QOS),
                (Sample, LARGE_SAMPLE, self.sample, LARGE_SAMPLE_QOS),
                (UpdatePriorities, "update_priorities", self.update_priorities, SERVICE_QOS),
            )
        ]
        self.responder = Responder(node.context, services)

    def close(self) -> None:
        super().close()
        self.responder.close()


def _parse_description(text: str) -> tuple[str, list[str], Options]:
    """Return a sampler's name, the labels of its buffers, and its options."""
    check_count("the length of the sampler's description", len(text), most=_MAX_SAMPLER_TEXT)
    defaults: dict[str, Any] = {"name": "default", "buffers": [LIVE], "options": {}}
    try:
        given = defaults | json.loads(text or "{}")
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidInputError(f"the sampler is not described in JSON: {error}") from None
    for key in given:
        check_choice("key in the sampler's description", key, defaults)
    check_form("sampler", given, {"buffers": list, "options": dict})
    check_count("the number of buffers", len(given["buffers"]), 1, MAX_BUFFERS)
    return given["name"], list(map(str, given["buffers"])), Options.parse(given["options"])


def _reporting(handler: Callable[[Any, Any], None]) -> Callable[[Any, Any], Any]:
    def serve(request: Any, response: Any) -> Any:
        try:
            handler(request, response)
        except Exception as error:  # no request may stop the recording
            report(error, response)
        return response

    return serve
