"""What one message cannot tell about its topic, but the next few can."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from replay_buffer_ros.config.field_paths import field_names
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.steps.builder import StepBuilder
from replay_buffer_ros.steps.lookahead import Question
from replay_buffer_ros.steps.tracks import FlagTrack

_SHAPE_SAMPLES = 9


def open_questions(builder: StepBuilder, lockstep: bool) -> Iterator[Question]:
    yield from unknown_shapes(builder)
    if not lockstep:  # where the learner may be waiting for this very step
        yield from (AnnouncesRelease(track) for track in builder.flags if track.guesses_hold)


def unknown_shapes(builder: StepBuilder) -> list["UsualShape"]:
    extractors = chain.from_iterable(builder.extractors.values())
    return [UsualShape(each) for each in extractors if each.shape is None]


class UsualShape:
    """One odd first message, such as a lidar's partial turn, must not fix a buffer's shapes."""

    patience = 1_000_000_000

    def __init__(self, extractor: Extractor) -> None:
        self.topic = extractor.signal.topic
        self._extractor = extractor

    def read_ahead(self, messages: Iterable[Message]) -> None:
        """Answer from a bag, if the topic is too slow for its first messages to be waited for."""
        first = list(islice(messages, _SHAPE_SAMPLES))
        if first and first[-1].time - first[0].time > self.patience:
            self.answer(first)

    def has_enough(self, messages: Sequence[Message]) -> bool:
        return len(messages) >= _SHAPE_SAMPLES and not self._learns_joints(messages[0])

    def _learns_joints(self, message: Message) -> bool:
        """Then all the patience is needed: a gripper may publish far less often than its arm."""
        with suppress(UnusableError):
            named = {"name", "joint_names"}.intersection(field_names(message.content))
            return bool(named) and self._extractor.joints.names is None
        return False

    def answer(self, messages: Sequence[Message]) -> None:
        if self._extractor.shape is not None:
            return
        shapes: Counter[tuple[int, ...]] = Counter()
        for number in reversed(range(min(len(messages), _SHAPE_SAMPLES))):  # ties: the later one
            with suppress(UnusableError):
                shapes[self._extractor.read([*messages[number:], *messages[:number]]).shape] += 1
        self._extractor.shape = next((s for s, _ in shapes.most_common(1) if all(s)), None)


class AnnouncesRelease:
    """A first "yes" is a single event, or the press of a bumper that publishes on change."""

    patience = 5_000_000_000

    def __init__(self, track: FlagTrack) -> None:
        self.topic = track.topic
        self._track = track

    def has_enough(self, messages: Sequence[Message]) -> bool:
        return len(messages) > 1 or not self._track.says_yes(messages[0])

    def answer(self, messages: Sequence[Message]) -> None:
        self._track.announces_release = len(messages) > 1 and not self._track.says_yes(messages[1])
