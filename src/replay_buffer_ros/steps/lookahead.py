"""Hold messages back for a moment, where a topic's first ones do not show how to read it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.steps.items import Consumer, Item


class Question(Protocol):
    topic: str
    patience: int  # nanoseconds from the topic's first message

    def has_enough(self, messages: Sequence[Message]) -> bool: ...

    def answer(self, messages: Sequence[Message]) -> None: ...


class Lookahead:
    """Passes everything on in order, but nothing while a question is open."""

    def __init__(self, consumer: Consumer, questions: Iterable[Question]) -> None:
        self._consumer = consumer
        self._unasked: dict[str, list[Question]] = defaultdict(list)
        for question in questions:
            self._unasked[question.topic].append(question)
        self._open: list[tuple[Question, list[Message]]] = []
        self._held: list[Item] = []

    def feed(self, item: Item) -> None:
        if isinstance(item, Message) and (self._open or item.topic in self._unasked):
            self._open += [(question, []) for question in self._unasked.pop(item.topic, ())]
            for question, messages in self._open:
                if question.topic == item.topic:
                    messages.append(item)
        if self._open:
            self._held.append(item)
            self._decide(item.time)
        else:
            self._consumer.feed(item)

    def advance(self, time: int) -> None:
        self._decide(time)
        if not self._open:
            self._consumer.advance(time)

    def settle(self) -> None:
        self._decide(None)
        self._consumer.settle()

    def interrupt(self) -> None:
        self._decide(None)
        self._consumer.interrupt()

    def _decide(self, time: int | None) -> None:
        asked, self._open = self._open, []
        for question, messages in asked:
            patient = time is not None and time - messages[0].time <= question.patience
            if patient and not question.has_enough(messages):
                self._open.append((question, messages))
            else:
                question.answer(messages)
        if self._held and not self._open:
            held, self._held = self._held, []
            for item in held:
                self._consumer.feed(item)
