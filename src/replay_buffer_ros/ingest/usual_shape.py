"""Keep one odd first message, such as a lidar's partial turn, from fixing a buffer's shapes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from replay_buffer_ros.ingest.extract import Extractor
from replay_buffer_ros.ingest.field_paths import UnusableError, field_names
from replay_buffer_ros.ingest.messages import Consumer, Item, Message

_SAMPLES = 9
_PATIENCE_NS = 1_000_000_000


class ShapeGate:
    """Holds all items back while a topic of unknown shape sends its first messages."""

    def __init__(self, consumer: Consumer, extractors: Iterable[Extractor]) -> None:
        self._consumer = consumer
        self._undecided: dict[str, list[Extractor]] = {}
        for extractor in extractors:
            if extractor.shape is None:
                self._undecided.setdefault(extractor.signal.topic, []).append(extractor)
        self._samples: dict[str, list[Message]] = {}
        self._held: list[Item] = []

    def feed(self, item: Item) -> None:
        if self._undecided and isinstance(item, Message) and item.topic in self._undecided:
            self._samples.setdefault(item.topic, []).append(item)
        if self._samples:
            self._held.append(item)
            self._decide(item.time)
        else:
            self._consumer.feed(item)

    def advance(self, time: int) -> None:
        self._decide(time)
        if not self._samples:
            self._consumer.advance(time)

    def settle(self) -> None:
        self._decide(None)
        self._consumer.settle()

    def interrupt(self) -> None:
        self._decide(None)
        self._consumer.interrupt()

    def _decide(self, time: int | None) -> None:
        for topic, messages in list(self._samples.items()):
            extractors = self._undecided[topic]
            enough = len(messages) == _SAMPLES and not _learns_joints(extractors, messages[0])
            if enough or time is None or time - messages[0].time > _PATIENCE_NS:
                for extractor in extractors:
                    extractor.shape = _usual_shape(extractor, messages)
                del self._samples[topic], self._undecided[topic]
        if self._held and not self._samples:
            held, self._held = self._held, []
            for item in held:
                self._consumer.feed(item)


def _learns_joints(extractors: Sequence[Extractor], message: Message) -> bool:
    """Then all the patience is needed: a gripper may publish far less often than its arm."""
    with suppress(UnusableError):
        named = {"name", "joint_names"}.intersection(field_names(message.content))
        return bool(named) and any(each.joints is None for each in extractors)
    return False


def _usual_shape(extractor: Extractor, messages: Sequence[Message]) -> tuple[int, ...] | None:
    shapes: Counter[tuple[int, ...]] = Counter()
    for number in reversed(range(min(len(messages), _SAMPLES))):  # a tie goes to the later one
        with suppress(UnusableError):
            shapes[extractor.read([*messages[number:], *messages[:number]]).shape] += 1
    return next((shape for shape, _ in shapes.most_common(1) if all(shape)), None)
