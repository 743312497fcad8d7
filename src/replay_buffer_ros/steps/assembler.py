"""Turn time-ordered messages into steps. Live recording and bag import both use this."""

from collections import deque

from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.advice import review
from replay_buffer_ros.steps.boundaries import next_instant
from replay_buffer_ros.steps.episodes import Episodes
from replay_buffer_ros.steps.intake import Intake
from replay_buffer_ros.steps.items import LAST, SECOND, Control, Item, Reporter
from replay_buffer_ros.steps.observe import Moment, observe
from replay_buffer_ros.steps.pair import pair
from replay_buffer_ros.steps.timeline import EVER, NEVER, Boundary, NotYetError, Timeline
from replay_buffer_ros.steps.trigger import next_state

_JUMP = 60 * SECOND  # steps are not walked, one by one, across a longer jump of the clock
_SILENCE = 2 * SECOND  # after which the last step is stored, unless an end is expected
_REVIEW = 2 * SECOND
_TRIM_EVERY = 128  # in keys, of which each item takes two


class Assembler:
    """Moves from boundary to boundary as far as the timeline allows. It reads no clock."""

    def __init__(self, line: Timeline, episodes: Episodes, reporter: Reporter) -> None:
        self._line, self._episodes, self._reporter = line, episodes, reporter
        self._intake = Intake(line, reporter)
        self.topics = list(self._intake.takers)
        self._next = next_state if line.config.trigger else next_instant
        self._start: Moment | None = None
        self._end: Moment | None = None
        self._calls: deque[tuple[Control, Key]] = deque()
        self._waiting, self._last_end = NotYetError(NEVER), NEVER
        self._count = self._last_message = self._reviewed = self._trimmed = 0

    def feed(self, item: Item) -> None:
        line = self._line
        if item.time - line.now[0] > _JUMP:
            self._jump_to(item.time)
        self._count += 2  # so that there is a key just before each
        key = line.now = (max(item.time, line.now[0]), self._count)
        if isinstance(item, Message):
            if self._start is None:
                line.stops.append(opening := (key[0] - 1, 0))
                self._start = observe(line, Boundary(opening, blank=True))
            item.time, item.key, self._last_message = key[0], key, key[0]
            for take in self._intake.takers[item.topic]:
                take(item)
            # In lockstep any topic may complete a step, and the timeline needs trimming meanwhile.
            is_due = line.lockstep and (self._end or self._count % _TRIM_EVERY == 0)
            if not is_due and key < self._waiting.until and item.topic != self._waiting.topic:
                return
        elif isinstance(item, Control):
            self._call(item, key)
        else:
            self._intake.notice(item, key)
        self._run()

    def _call(self, call: Control, key: Key) -> None:
        line, ends = self._line, self._episodes.is_ending(call)
        stop = (key[0], key[1] + 1 if line.config.trigger else LAST)
        idle = line.lockstep and line.commands.keys[-1:] < line.states.keys[-1:]
        if self._start is None:
            self._episodes.control(call, key)
            self._episodes.interrupt()
        elif ends or call.verb == "mark":
            self._calls.append((call, key))
            self._last_end = key if ends else self._last_end
            line.stops += [stop] if ends and idle else []  # no step is in progress to wait for
        else:
            if self._has_an_end() and not idle:  # let its step finish first
                stop = (key[0] + 3 * line.period // 2, LAST)
            stop = max([stop, *line.stops])
            self._calls.append((call, stop))
            line.stops.append(stop)

    def _has_an_end(self) -> bool:
        recent = (self._line.now[0] - self._line.period, 0)
        return self._last_end > recent or any(
            flag.yeses(recent, EVER) for flag in self._line.enders
        )

    def _jump_to(self, time: int) -> None:
        line = self._line
        if self._start and not line.lockstep:
            seconds = (time - line.now[0]) / 1e9
            self.interrupt()
            self._reporter.drop("gap", f"the clock jumped ahead by {seconds:.0f} s")

    def advance(self, time: int) -> None:
        if time - self._line.now[0] > _JUMP:
            self._jump_to(time)
        self._line.now = max(self._line.now, (time, -1))
        if self._line.now >= self._waiting.until or self._line.lockstep:
            self._run()
        if time - self._last_message > _SILENCE and not self._episodes.awaits_an_end:
            self._episodes.stop_waiting()

    def _run(self, until: Key = EVER) -> None:
        line = self._line
        while (start := self._start) and start.at.key < until:
            try:
                end = self._end = self._end or observe(line, self._next(line, start.at))
                self._obey(end.at.key)
                step = pair(line, start, end)
            except NotYetError as waiting:
                self._wait(start, waiting.with_traceback(None))
                return
            self._episodes.take(step)
            self._start, self._end = end, None
            self._obey((end.at.time, end.at.key[1] + 1))
            if abs(end.at.time - self._reviewed) > _REVIEW:
                self._reviewed = end.at.time
                review(line, end.at.key, self._reporter)
            self._intake.trim_frames(end.at.key)
            if self._count - self._trimmed > _TRIM_EVERY:
                self._trimmed = self._count
                self._intake.trim(end.at.key)

    def _wait(self, start: Moment, waiting: NotYetError) -> None:
        line, self._waiting = self._line, waiting
        if line.lockstep and not line.states.after(start.at.key):
            self._obey((line.now[0], line.now[1] + 1))
            self._intake.trim_frames((line.now[0] - 1, 0))  # a simulator may be paused
        # A first press can keep its step waiting for seconds, but need not keep the one before.
        is_long = waiting.until[0] - line.now[0] > SECOND and not line.lockstep
        if self._end and is_long and line.commands.between(start.at.key, self._end.at.key):
            self._episodes.stop_waiting()

    def _obey(self, before: Key) -> None:
        while self._calls and self._calls[0][1] < before:
            self._episodes.control(*self._calls.popleft())

    def _run_to(self, stop: Key) -> None:
        line, now = self._line, self._line.now
        line.stops.append(stop)
        line.now = EVER
        self._run(stop)
        self._obey(EVER)
        line.now, self._waiting = now, NotYetError(NEVER)

    def settle(self) -> None:
        self._count += 2
        self._run_to((self._line.now[0], self._count if self._line.config.trigger else LAST))

    def interrupt(self) -> None:
        self._run_to(max([(self._last_message, LAST), *(key for _, key in self._calls)]))
        review(self._line, self._line.now, self._reporter)
        self._episodes.interrupt()
        self._intake.clear()
        self._start = self._end = None
        self._last_end = NEVER
