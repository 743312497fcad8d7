"""Turn time-ordered messages into steps. Live recording and bag import both use this."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.steps.builder import Sink, StepBuilder
from replay_buffer_ros.steps.grid import Grid
from replay_buffer_ros.steps.items import Control, Handover, Item, Loss, Start, nanoseconds
from replay_buffer_ros.steps.tracks import FlagTrack
from replay_buffer_ros.steps.trigger import Trigger

# A grid is not walked, tick by tick, across a longer jump of the clock.
_JUMP_NS = 60_000_000_000


class Assembler:
    """Topics are named as in the config. It reads no clock and touches no file."""

    def __init__(self, config: Config, sink: Sink) -> None:
        self.builder = builder = StepBuilder(config, sink)
        self._sink = sink
        self._labels = config.labels
        self._period = period = config.step.period_ns
        spread = min(nanoseconds(config.step.burst), period // 4 if period else 1 << 62)
        self._trigger = None if config.trigger is None else builder.observation[config.trigger][0]
        self._steps = (
            Grid(builder, period or 0, spread)
            if self._trigger is None
            else Trigger(builder, self._trigger, config.step, spread)
        )
        self._takers: dict[str, list[Callable[[Message], None]]] = defaultdict(list)
        for track in builder.tracks:
            self._takers[track.topic].append(track.add)
        for name, topic in config.labels.items():
            self._takers[topic].append(partial(builder.label_from, name))
        if flag := config.episode.start_topic:
            starter = FlagTrack("start_topic", flag.topic, flag, None)
            self._takers[flag.topic].append(partial(self._start_on, starter))
        self._count = 0
        self._time: int | None = None
        self._last_message = 0

    @property
    def topics(self) -> list[str]:
        return list(self._takers)

    def _start_on(self, track: FlagTrack, message: Message) -> None:
        if track.says_yes(message):
            self._sink.start_episode(message.time)

    def feed(self, item: Item) -> None:
        if isinstance(item, Start) and self._trigger and item.topic == self._trigger.topic:
            if self._trigger.times:  # the environment has restarted
                self.interrupt()
            if isinstance(self._steps, Trigger):
                self._steps.aligned = item.fresh
        self.advance(item.time)
        self._count += 1
        if isinstance(item, Message):
            item.key, self._last_message = (item.time, self._count), item.time
            for take in self._takers[item.topic]:
                take(item)
            self._steps.saw(item)
        elif isinstance(item, Control):
            if item.terminate:
                self.builder.terminate_at = item.time
            if item.labels:
                self.builder.label((item.time, self._count), item.labels)
            if item.mark:
                self._sink.mark(item.mark)
        elif isinstance(item, Handover):
            for flag in self.builder.flags:
                if flag.topic == item.topic:
                    flag.hand_over(item)
        else:
            self._note_loss(item)

    def _note_loss(self, item: Loss | Start) -> None:
        builder = self.builder
        # What a flag said before we listened does not matter, but a missed reward shifts the count.
        counted = [*builder.action, *filter(None, [builder.reward])]
        for track in builder.tracks if isinstance(item, Loss) else () if item.fresh else counted:
            if track.topic == item.topic:
                track.lose(item.time)
        unknown = [name for name, topic in self._labels.items() if topic == item.topic]
        if unknown and isinstance(item, Loss):
            builder.label((item.time, self._count), dict.fromkeys(unknown))

    def advance(self, time: int) -> None:
        if self._time is not None and time - self._time > _JUMP_NS and self._trigger is None:
            seconds = (time - self._time) / 1e9
            self.interrupt()
            self._sink.drop("gap", f"the clock jumped ahead by {seconds:.0f} s")
        if self._time is None or time > self._time:
            self._time = time
            self._steps.advance(time)

    def interrupt(self) -> None:
        self._steps.finish(self._last_message)
        self.builder.reset()
        self._time = None

    def settle(self) -> None:
        self._steps.finish(self._last_message)
        self.builder.start = None
