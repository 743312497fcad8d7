"""Store the steps that the episode machine finishes."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import DiskFullError, InvalidInputError, NotReadyError, UnusableError
from replay_buffer_ros.recording.columns import Extractors, Row, extractors_of, row_of
from replay_buffer_ros.recording.tally import Tally
from replay_buffer_ros.signals.message import Key
from replay_buffer_ros.steps.assembler import Assembler
from replay_buffer_ros.steps.clocks import with_clock
from replay_buffer_ros.steps.episodes import Episodes
from replay_buffer_ros.steps.pair import Step
from replay_buffer_ros.steps.timeline import NEVER, Timeline
from replay_buffer_ros.store import ReplayBuffer

_BY_ACTION = (
    "action: the commands come at about the rate, but some fall in no step; "
    "for one step a command, write `step: {by: action}`"
)


class RowSink(Protocol):
    """A `TargetBuffer`, or what stands in for one."""

    @property
    def buffer(self) -> ReplayBuffer | None: ...

    def attach(self, extractors: Extractors) -> None: ...

    def write(self, row: Row, new_episode: bool, new_take: bool) -> None: ...

    def end_episode(self) -> None: ...

    def protect(self, event: str) -> None: ...

    def note(self, content: Mapping[str, Any]) -> bool: ...


class Recorder:
    """Feed `input` with time-ordered messages. With no destination it only counts."""

    def __init__(
        self,
        config: Config,
        destination: RowSink | None,
        log: Callable[[str], None],
        has_services: bool = True,
    ) -> None:
        """Without services, as in a bag, only a topic can start an episode by hand."""
        self.config = config
        self.destination = destination
        self.tally = tally = Tally(log)
        self.disk_full = False
        self._log = log
        self._labels: Mapping[str, Any] | None = None
        self._noted: Counter[str] = Counter()
        self._protected: dict[str, int] = {}  # after how many steps each event last was
        self._commands = 0
        self._last_command: Key = NEVER
        rules = config.episode
        manual = (rules.start == "manual" and has_services) or rules.start_topic is not None
        manual &= config.step.by != "env"
        self.timeline = line = Timeline(config)
        self.episodes = Episodes(line, self, tally, manual)
        assembler = Assembler(line, self.episodes, tally)
        self.topics = [] if config.step.by == "env" else assembler.topics
        self.input = with_clock(config, assembler, tally)
        if destination is not None:
            destination.attach(extractors_of(line))

    @property
    def buffer(self) -> ReplayBuffer | None:
        return self.destination.buffer if self.destination else None

    def store(self, step: Step, new_episode: bool, new_take: bool) -> None:
        if self.destination is not None:
            try:
                self._write(self.destination, step, new_episode, new_take)
            except DiskFullError as error:
                self.disk_full = True
                detail = f"RECORDING IS PAUSED until there is room: {error}"
                raise UnusableError(detail, "disk full") from None
            except InvalidInputError as error:
                if self.buffer is None:  # the settings do not fit these shapes, so no step will
                    raise
                raise UnusableError(str(error)) from None
        self.tally.count_step(
            new_episode, not set(step.start.messages).isdisjoint(step.end.messages)
        )
        self._count_commands(step, new_episode)

    def _count_commands(self, step: Step, new_episode: bool) -> None:
        start = step.start.at.key
        is_new = step.command not in (start, self._last_command)
        if new_episode and (step.command or start) < start:  # no stored step has counted it
            is_new = False
        self.tally.unused_commands += step.commands - is_new
        self._last_command = step.command or NEVER
        self._commands += step.commands
        tally = self.tally
        is_paced = self._commands < 1.5 * tally.steps and not self.config.step.by
        if is_paced and step.commands > is_new and tally.unused_commands > 2 + tally.steps // 100:
            tally.advise("action", _BY_ACTION)

    def _write(self, target: RowSink, step: Step, new_episode: bool, new_take: bool) -> None:
        if step.labels is not self._labels:
            self.note_drops()  # so that they count against the policy that had them
            self._labels = step.labels
        target.write(row_of(step), new_episode, new_take)
        if self.disk_full:
            self._log("there is room again, so recording has resumed")
        self.disk_full = False

    def end_episode(self) -> None:
        if self.destination is not None:
            self.destination.end_episode()

    def _buffer_with_steps(self) -> ReplayBuffer:
        if self.buffer is None or not self.tally.steps:
            raise NotReadyError("no step has been recorded in this run")
        return self.buffer

    def mark(self, event: str, flag: bool = True) -> str:
        self._buffer_with_steps().mark(event, flag=flag)
        return f"marked {event!r}; the steps around it are protected"

    def protect(self, event: str) -> None:
        if self._protected.get(event) == self.tally.steps:  # or a long gap would fill the journal
            return
        self._protected[event] = self.tally.steps
        if self.destination is not None:
            self.destination.protect(event)

    def discard_take(self) -> str:
        buffer = self._buffer_with_steps()
        last = buffer.discard_episode()
        first = buffer.view().takes.of(np.array([last])).item()
        which = f"episode {last}" if first == last else f"episodes {first} to {last}"
        return f"{which} will not be sampled or exported"

    def note_ended_drops(self) -> None:
        """For frequent calls: a robot that is idle all night must not fill the journal."""
        if self.tally.last_problem is None:
            self.note_drops()

    def note_drops(self) -> None:
        """Keep the counts of dropped steps with the data."""
        new = self.tally.dropped - self._noted
        if (
            new
            and self.tally.steps
            and self.destination
            and self.destination.note({"dropped": dict(new)})
        ):
            self._noted += new
