"""The `sample` and `update_priorities` services."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from replay_buffer_ros.checks import check_choice, check_count, check_form
from replay_buffer_ros.errors import InvalidInputError, ReplayBufferError
from replay_buffer_ros.nodes.interfaces import fill_message, reporting
from replay_buffer_ros.nodes.runtime import LIVE
from replay_buffer_ros.nodes.service.local_access import LARGE_BATCH_BYTES, identity
from replay_buffer_ros.sampling.batches import check_request
from replay_buffer_ros.sampling.engine import SAVE_PERIOD_S, Engine
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.store import MAX_BUFFERS, ReplayBuffer

MAX_REPLY_BATCHES = 1 << 16
MAX_REPLY_BYTES = 256 << 20
MAX_SAMPLERS = 32
_CACHE_BYTES = 32 << 20  # for each sampler; ReplayClient decodes in its own process
_MAX_SAMPLER_TEXT = 256 << 10
_RECENT_REQUESTS = 100
_RETRY_S = 15  # for which a reply is kept


@dataclass
class _Served:
    name: str | None
    engine: Engine
    identity: str
    # For each recent request: the random state before it, and the batches that it was charged.
    recent: dict[int, tuple[int, int]] = field(default_factory=dict)


class _Reply(NamedTuple):
    request: tuple[object, ...]
    response: Any
    expires: float


class Samplers:
    """Answers requests. Each distinct description of a sampler gets its own state."""

    def __init__(
        self, open_buffer: Callable[[str], ReplayBuffer], warn: Callable[[str], object]
    ) -> None:
        self._open_buffer = open_buffer
        self._warn = warn
        self._samplers: dict[str, _Served] = {}
        self._replies: dict[str, _Reply] = {}  # the last of each sampler, for a retry
        self.sample = reporting(self._sample)
        self.update_priorities = reporting(self._update)

    def _served(self, text: str) -> _Served:
        served = self._samplers.pop(text, None) or self._create(text)
        if len(self._samplers) >= MAX_SAMPLERS:
            self._forget(min(self._samplers, key=lambda each: _would_lose(self._samplers[each])))
        self._samplers[text] = served  # so the least recently used comes first
        return served

    def _forget(self, text: str) -> None:
        self._replies.pop(text, None)
        if served := self._samplers.pop(text, None):
            self._save(served)

    def _create(self, text: str) -> _Served:
        name, labels, options, packing = _parse_description(text)
        opened = {label: self._open_buffer(label) for label in dict.fromkeys(labels)}
        buffers = [opened[label] for label in labels]
        for namesake in self._samplers.values():
            if namesake.name == name:  # a learner that changed an option keeps its priorities
                self._save(namesake)
        engine = Engine(buffers, replace(options, cache_bytes=_CACHE_BYTES), name, packing)
        return _Served(name, engine, identity(buffers))

    def _sample(self, request: Any, response: Any) -> Any:
        text = request.sampler
        if request.close:
            if _parse_description(text)[0] is None:  # others may be using a name
                self._forget(text)
            return response
        asked = (request.request_id, request.identity, request.batch_size, request.count)
        if (last := self._replies.pop(text, None)) and last.request == asked:
            response = last.response
        else:
            del last  # before the next one is built
            self._answer(self._served(text), request, response)
        if request.request_id:
            self._remember(text, _Reply(asked, response, time.monotonic() + _RETRY_S))
        return response

    def _remember(self, text: str, reply: _Reply) -> None:
        replies = self._replies
        replies[text] = reply
        while (
            len(replies) > 1
            and sum(len(each.response.batch.data) for each in replies.values()) > MAX_REPLY_BYTES
        ):
            del replies[next(iter(replies))]

    def _answer(self, served: _Served, request: Any, response: Any) -> None:
        if not request.identity:
            response.paths = [str(source.buffer.path) for source in served.engine.sources]
        if request.statistics:
            fill_message(response.batch, served.engine.statistics())
            return
        selector, recent = served.engine.selector, served.recent
        state, charged = recent.pop(request.request_id, (selector.random_state, 0))
        selector.random_state = state = request.random_state or state
        selector.batches = before = selector.batches - charged
        try:
            fill_message(response.batch, self._draw(served, request))
        except BaseException:
            selector.batches = before  # a refusal costs nothing
            raise
        response.random_state = selector.random_state
        if request.request_id:
            recent[request.request_id] = state, selector.batches - before
            if len(recent) > _RECENT_REQUESTS:
                del recent[next(iter(recent))]

    def _draw(self, served: _Served, request: Any) -> Batch:
        engine, (size, count) = served.engine, check_request(request.batch_size, request.count)
        check_count("the number of batches in one call", count, most=MAX_REPLY_BATCHES)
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

    def _update(self, request: Any, response: Any) -> Any:
        engine = self._served(request.sampler).engine
        response.stale = engine.update_priorities(request.ids, request.priorities)
        return response

    def maintain(self) -> None:
        now = time.monotonic()
        self._replies = {text: each for text, each in self._replies.items() if each.expires > now}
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
                "name": served.name or "(unnamed)",
                "batches": (selector := served.engine.selector).batches,
                "updates_per_step": selector.batches / max(selector.new_steps, 1),
                "stale_updates": selector.stale_updates,
            }
            for served in self._samplers.values()
        ]


def _would_lose(served: _Served) -> bool:
    """Whether it has state that is kept nowhere else."""
    options = served.engine.options
    return bool(options.updates_per_step or (options.prioritized and served.name is None))


def _parse_description(text: str) -> tuple[str | None, list[str], Options, bool]:
    """Return a sampler's name, its buffers' labels, its options, and if it takes packed frames."""
    check_count("the length of the sampler's description", len(text), most=_MAX_SAMPLER_TEXT)
    defaults: dict[str, Any] = {
        "name": "default",
        "client": "",
        "buffers": [LIVE],
        "options": {},
        "packed": False,
    }
    try:
        given = defaults | json.loads(text or "{}")
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidInputError(f"the sampler is not described in JSON: {error}") from None
    for key in given:
        check_choice("key in the sampler's description", key, defaults)
    check_form("sampler", given, {"buffers": list, "options": dict, "packed": bool})
    check_count("the number of buffers", len(given["buffers"]), 1, MAX_BUFFERS)
    if (options := Options.parse(given["options"])).encoded and not given["packed"]:
        raise InvalidInputError("a message carries encoded frames only if they are packed")
    return given["name"], list(map(str, given["buffers"])), options, given["packed"]
