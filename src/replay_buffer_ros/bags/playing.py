"""Play one bag to a recorder."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from tqdm import tqdm

from replay_buffer_ros.bags.ahead import reading_frames_ahead
from replay_buffer_ros.bags.reader import Bag
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.config.section import absolute
from replay_buffer_ros.errors import InvalidInputError, UnusableError, suggest
from replay_buffer_ros.recording.recorder import Recorder
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.shapes import SHAPE_SAMPLES, settle_shape
from replay_buffer_ros.steps.clocks import CLOCK_TOPIC
from replay_buffer_ros.steps.items import SECOND
from replay_buffer_ros.steps.series import Values

_Sources = dict[str, list[tuple[str, Callable[[bytes], Any], bool]]]


def check_topics(bag: Bag, config: Config, warn: Callable[[str], None]) -> None:
    present = [name for name, topic in bag.topics.items() if topic.count]
    needed = [*config.required_topics()]
    needed += [("step.clock", CLOCK_TOPIC)] if config.step.clock == "sim" else []
    for purpose, topic in needed:
        if absolute(topic) not in present:
            hint = suggest(absolute(topic), present)
            raise InvalidInputError(
                f"{bag.path} has no messages on {topic} for the {purpose}; {hint}"
            )
    # A topic that exists and is silent is normal for a contact sensor or a gripper.
    optional = [(each.topic, f"{name!r} is never set") for name, each in config.events.items()]
    optional += [(each.topic, "that part of the action never changes") for each in config.action]
    for wanted, effect in optional:
        if wanted and absolute(wanted) not in bag.topics:
            hint = suggest(absolute(wanted), bag.topics)
            warn(f"{bag.path} has no topic {wanted}, so {effect}; {hint}")


def play(bag: Bag, recorder: Recorder, *, only_first: bool = False, alone: bool = False) -> None:
    """`alone` gives this bag the cores and the terminal, since no other is being played."""
    sources, line, feed = _sources(bag, recorder), recorder.timeline, recorder.input.feed
    parts: list[Values[Any]] = [*line.sensors, *line.action, *line.proposal]
    for series in (each for each in parts if each.extract.shape is None):
        _read_shape_ahead(bag, series)
    total = sum(bag.topics[name].count for name in sources)
    frames = [each for each in line.sensors if _kind(bag, each.topic).endswith("Image")] * alone
    with tqdm(
        None, bag.path.name, total, unit=" messages", leave=False, disable=None if alone else True
    ) as progress:
        for run in bag.runs(sources):
            # A bag shows no losses, but in lockstep neither does time.
            messages: Iterator[Message] = (
                Message(topic, time, data, decode, latched, numbered=line.lockstep)
                for time, name, data in run
                for topic, decode, latched in sources[name]
            )
            for count, message in enumerate(
                reading_frames_ahead(messages, frames, line) if frames else messages, 1
            ):
                feed(message)
                if only_first and recorder.tally.steps:
                    return
                if not count % 1000:
                    progress.update(1000)
            recorder.input.interrupt()


def _kind(bag: Bag, topic: str) -> str:
    return found.type if (found := bag.topics.get(absolute(topic))) else ""


def _sources(bag: Bag, recorder: Recorder) -> _Sources:
    sources: _Sources = {}
    for topic in (*recorder.topics, *([CLOCK_TOPIC] * (recorder.config.step.clock == "sim"))):
        if (found := bag.topics.get(name := absolute(topic))) and found.count:
            try:
                sources.setdefault(name, []).append((topic, bag.decoder(name), found.latched))
            except UnusableError as error:
                raise InvalidInputError(f"{bag.path}: {error}") from None
    return sources


def _read_shape_ahead(bag: Bag, series: Values[Any]) -> None:
    """For a topic that is too slow for its first messages to be waited for."""
    topic = bag.topics.get(name := absolute(series.topic))
    if topic and 0 < topic.count < SHAPE_SAMPLES * bag.played_ns / SECOND and not series.spec.tf:
        for run in islice(bag.runs([name]), 1):
            first = [
                Message(name, time, data, bag.decoder(name))
                for time, _, data in islice(run, SHAPE_SAMPLES)
            ]
            if first[-1].time - first[0].time > SECOND:
                settle_shape(series.extract, first)
