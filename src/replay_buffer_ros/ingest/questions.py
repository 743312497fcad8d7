"""What one message cannot tell about its topic, but the next few can."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

from replay_buffer_ros.ingest.extract import Extractor
from replay_buffer_ros.ingest.field_paths import UnusableError, field_names
from replay_buffer_ros.ingest.lookahead import Question
from replay_buffer_ros.ingest.messages import Message
from replay_buffer_ros.ingest.steps import StepBuilder
from replay_buffer_ros.ingest.tracks import FlagTrack

_SHAPE_SAMPLES = 9
_FEWEST_SAMPLES = 3
_SECOND = 1_000_000_000


def open_questions(builder: StepBuilder, lockstep: bool, live: bool) -> Iterator[Question]:
    extractors = chain.from_iterable(builder.extractors.values())
    patience = _SECOND if live else 10 * _SECOND  # nobody waits for a bag's steps
    yield from (UsualShape(each, patience) for each in extractors if each.shape is None)
    if not lockstep:  # where the learner may be waiting for this very step
        yield from (AnnouncesRelease(track) for track in builder.flags if track.guesses_hold)


class UsualShape:
    """One odd first message, such as a lidar's partial turn, must not fix a buffer's shapes."""

    def __init__(self, extractor: Extractor, patience: int) -> None:
        self.topic = extractor.signal.topic
        self.patience = patience
        self._extractor = extractor

    def has_enough(self, messages: Sequence[Message]) -> bool:
        if messages[-1].time - messages[0].time > _SECOND:
            return len(messages) >= _FEWEST_SAMPLES
        return len(messages) >= _SHAPE_SAMPLES and not self._learns_joints(messages[0])

    def _learns_joints(self, message: Message) -> bool:
        """Then a whole second is needed: a gripper may publish far less often than its arm."""
        with suppress(UnusableError):
            named = {"name", "joint_names"}.intersection(field_names(message.content))
            return bool(named) and self._extractor.joints is None
        return False

    def answer(self, messages: Sequence[Message]) -> None:
        shapes: Counter[tuple[int, ...]] = Counter()
        for number in reversed(range(min(len(messages), _SHAPE_SAMPLES))):  # ties: the later one
            with suppress(UnusableError):
                shapes[self._extractor.read([*messages[number:], *messages[:number]]).shape] += 1
        self._extractor.shape = next((s for s, _ in shapes.most_common(1) if all(s)), None)


class AnnouncesRelease:
    """A first "yes" is a single event, or the press of a bumper that publishes on change."""

    patience = 5 * _SECOND

    def __init__(self, track: FlagTrack) -> None:
        self.topic = track.topic
        self._track = track

    def has_enough(self, messages: Sequence[Message]) -> bool:
        return len(messages) > 1 or not self._track.says_yes(messages[0])

    def answer(self, messages: Sequence[Message]) -> None:
        self._track.announces_release = len(messages) > 1 and not self._track.says_yes(messages[1])
