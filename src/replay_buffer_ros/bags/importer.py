"""Feed bags through the recorder."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from replay_buffer_ros.bags.reader import Bag
from replay_buffer_ros.bags.room import check_room, most_steps
from replay_buffer_ros.config.models import Config, absolute
from replay_buffer_ros.errors import (
    DiskFullError,
    InvalidInputError,
    ReplayBufferError,
    UnusableError,
    suggest,
)
from replay_buffer_ros.recording.recorder import Recorder
from replay_buffer_ros.recording.target import TargetBuffer
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.shapes import SHAPE_SAMPLES, settle_shape
from replay_buffer_ros.steps.clocks import CLOCK_TOPIC
from replay_buffer_ros.steps.items import SECOND
from replay_buffer_ros.steps.series import Values

Warn = Callable[[str], None]


@dataclass
class BagResult:
    path: Path
    steps: int = 0  # that the bag gives
    already_stored: int = 0
    episodes: int = 0
    repeated_share: float = 0.0
    unused_commands: int = 0
    advice: list[str] = field(default_factory=list)
    routine: set[str] = field(default_factory=set)  # reasons that were only waited on
    dropped: dict[str, int] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)


def import_bags(
    paths: Sequence[Path],
    config: Config,
    path: Path | None,
    *,
    dry_run: bool = False,
    allow_eviction: bool = False,
    warn: Warn,
) -> Iterator[BagResult]:
    """Append each bag's steps once, however often or under whatever name it is given."""
    with ExitStack() as stack:
        bags = [stack.enter_context(Bag(each, config.msg_paths, warn)) for each in paths]
        for bag in bags:
            _check_topics(bag, config, warn)
        destination = stack.enter_context(closing(TargetBuffer(config, path, dry_run)))
        hashes = [bag.content_hash() if path else str(bag.path) for bag in bags]
        _check_room(dict(zip(hashes, bags, strict=True)), config, destination, allow_eviction)
        done: dict[str, int] = {}
        for bag, identity in zip(bags, hashes, strict=True):
            stored, finished = _stored(destination, identity)
            if finished or identity in done:
                steps = done.get(identity, stored)
                yield BagResult(bag.path, steps, steps)
                continue
            destination.restart_provenance(source_bag=bag.path.name, source_hash=identity)
            result = _checked(_run(bag, config, destination, stored, imported=identity))
            done[identity] = result.steps
            yield result


def _check_topics(bag: Bag, config: Config, warn: Warn) -> None:
    present = [name for name, topic in bag.topics.items() if topic.count]
    needed = [*config.required_topics()]
    needed += [("step.clock", CLOCK_TOPIC)] if config.step.clock == "sim" else []
    for purpose, topic in needed:
        if absolute(topic) not in present:
            hint = suggest(absolute(topic), present)
            raise InvalidInputError(
                f"{bag.path} has no messages on {topic} for the {purpose}; {hint}"
            )
    for name, event in config.events.items():
        # A topic that exists and is silent is normal for a contact sensor.
        if event.topic and absolute(event.topic) not in bag.topics:
            hint = suggest(absolute(event.topic), bag.topics)
            warn(f"{bag.path} has no topic {event.topic}, so {name!r} is never set; {hint}")


def _stored(destination: TargetBuffer, identity: str) -> tuple[int, bool]:
    """Return how many of a bag's steps were stored, and whether its import finished."""
    if destination.buffer is None:
        return 0, False
    view = destination.buffer.view()
    count = sum(
        n for values, n in view.provenance_counts() if values.get("source_hash") == identity
    )
    return count, any(note["content"].get("imported") == identity for note in view.facts.notes)


def _check_room(
    bags: dict[str, Bag], config: Config, destination: TargetBuffer, may_evict: bool
) -> None:
    stored = {identity: _stored(destination, identity) for identity in bags}
    new = [(bag, stored[identity][0]) for identity, bag in bags.items() if not stored[identity][1]]
    first = _replay(new[0][0], config, None, 0, only_first=True).first_step if new else None
    if first is None:
        return
    held = 0 if destination.buffer is None else destination.buffer.view().in_ring
    check = partial(
        check_room, destination.path, destination.plan(first), held, may_evict=may_evict
    )
    try:
        check(sum(most_steps(bag, config) for bag, _ in new))
    except ReplayBufferError:  # only then is it worth counting
        check(sum(max(_replay(bag, config, None, 0).tally.steps - done, 0) for bag, done in new))


def _run(
    bag: Bag, config: Config, destination: TargetBuffer | None, skip: int, **note: str
) -> BagResult:
    recorder = _replay(bag, config, destination, skip)
    recorder.note_drops(**note)
    tally = recorder.tally
    return BagResult(
        bag.path,
        already_stored=skip,
        problems=tally.problems,
        routine=tally.routine,
        advice=tally.advice(math.inf),
        **tally.to_json(),
    )


def _replay(
    bag: Bag, config: Config, destination: TargetBuffer | None, skip: int, only_first: bool = False
) -> Recorder:
    # Nothing is logged, since the summary says it once.
    recorder = Recorder(config, destination, lambda _: None, has_services=False)
    recorder.skip = skip
    sources: dict[str, list[tuple[str, Callable[[bytes], object], bool]]] = {}
    for topic in (*recorder.topics, *([CLOCK_TOPIC] * (config.step.clock == "sim"))):
        if (name := absolute(topic)) in bag.topics:
            try:
                sources.setdefault(name, []).append(
                    (topic, bag.decoder(name), bag.topics[name].latched)
                )
            except UnusableError as error:
                raise InvalidInputError(f"{bag.path}: {error}") from None
    line = recorder.timeline
    parts: list[Values[Any]] = [*line.sensors, *line.action, *line.proposal]
    for series in parts:
        if (name := absolute(series.topic)) in sources and series.extract.shape is None:
            _read_shape_ahead(bag, name, series.extract)
    total, feed = sum(bag.topics[name].count for name in sources), recorder.input.feed
    progress = tqdm(
        bag.messages(sources), bag.path.name, total, unit=" messages", leave=False, disable=None
    )
    for time, name, data in progress:  # a bag shows no losses, but in lockstep neither does time
        for topic, decode, latched in sources[name]:
            feed(Message(topic, time, data, decode, latched, numbered=line.lockstep))
        # Unlike a robot, a bag can wait for room.
        if recorder.disk_full or (only_first and recorder.first_step):
            break
    else:
        recorder.input.interrupt()
    if recorder.disk_full:
        raise DiskFullError(f"{recorder.tally.problems['disk full']}. Import again to go on")
    return recorder


def _read_shape_ahead(bag: Bag, name: str, extractor: Extractor) -> None:
    """For a topic that is too slow for its first messages to be waited for."""
    decode, found = bag.decoder(name), islice(bag.messages([name]), SHAPE_SAMPLES)
    first = [Message(name, time, data, decode) for time, _, data in found]
    if first and first[-1].time - first[0].time > SECOND:
        settle_shape(extractor, first)


def _checked(result: BagResult) -> BagResult:
    if not result.steps:
        causes = sorted(result.problems, key=lambda reason: -result.dropped.get(reason, 0))
        why = "; ".join(
            dict.fromkeys([*result.advice, *map(result.problems.__getitem__, causes[:3])])
        )
        raise InvalidInputError(f"{result.path} gives no steps: {why or 'it is too short'}")
    return result
