"""Steps that a policy makes itself, so that each is settled the moment that it ends."""

from bisect import insort
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.actions import NO_ACTION
from replay_buffer_ros.steps.boundaries import end_before
from replay_buffer_ros.steps.computed import Computed
from replay_buffer_ros.steps.intake import Intake
from replay_buffer_ros.steps.items import LAST, SECOND, Control, Item, Reporter, Start
from replay_buffer_ros.steps.levels import holds
from replay_buffer_ros.steps.observe import Moment, observe
from replay_buffer_ros.steps.pair import Step, pair
from replay_buffer_ros.steps.timeline import EVER, NEVER, Boundary, NotYetError, Timeline

_TOGETHER = SECOND // 1000  # a mux may say who is in control just after it passes a command on


class DrivenSteps:
    """Takes messages as the `Assembler` does, but its owner says where steps meet."""

    def __init__(self, config: Config, reporter: Reporter) -> None:
        self.line = line = Timeline(config)
        self._intake, self._computed = Intake(line, reporter), Computed(config)
        self._sent = line.proposal or line.action
        own = {part.topic for part in self._sent}
        others = {each.topic for each in (*line.sensors, *line.outcomes)}
        self.topics = [
            topic for topic in self._intake.takers if topic in others or topic not in own
        ]
        #: The longest that an outcome takes to report.
        self.delay = max((each.lag for each in line.outcomes), default=0)
        self.start: Moment | None = None  # of the step in progress
        self._count = self._steps = 0
        self._was_interrupted = False

    def _next_key(self, time: int) -> Key:
        self._count += 2
        self.line.now = (max(time, self.line.now[0]), self._count)
        return self.line.now

    def feed(self, item: Item) -> None:
        key = self._next_key(item.time)
        if isinstance(item, Message):
            item.time, item.key = key[0], key
            for take in self._intake.takers[item.topic]:
                take(item)
        elif isinstance(item, Start):  # we were listening before the episode began
            self._intake.notice(replace(item, fresh=True), key)
        elif not isinstance(item, Control):
            self._intake.notice(item, key)

    def advance(self, time: int) -> None:
        self.line.now = max(self.line.now, (time, -1))

    def settle(self) -> None:
        """Nothing ever waits here."""

    def interrupt(self) -> None:
        self._intake.clear()
        self._was_interrupted = True

    def now(self) -> Key:
        return self._next_key(-LAST)

    def trim(self) -> None:
        recent = (self.line.now[0] - max(SECOND, 3 * self.line.period), 0)
        self._intake.trim_frames(recent)
        self._intake.trim(min(self.start.at.key, recent) if self.start else recent)

    @contextmanager
    def _without_waiting(self) -> Iterator[None]:
        now, self.line.now = self.line.now, EVER
        try:
            yield
        finally:
            self.line.now = now

    def look(self) -> Moment:
        """The present observation. Until its shapes are sure, it has a problem."""
        at = Boundary(self.now())
        try:
            return observe(self.line, at)
        except NotYetError as waiting:
            return Moment(at, problem=UnusableError(f"waiting for {waiting.topic or 'messages'}"))

    def cut_off(self, key: Key) -> None:
        """Nothing from before carries over, as at a reset."""
        insort(self.line.barriers, key)

    def begin(self, reset_at: Key = NEVER) -> Moment:
        """Start an episode, or raise what is awaited. The robot's reset ended at `reset_at`."""
        line, moment = self.line, self.look()
        moment.finished()
        now, floor = moment.at.key, line.floor(moment.at.key)
        with self._without_waiting():
            for sensor in line.sensors:
                newest = sensor.newest(now)[0]
                # One that does not stream may have spoken only while the robot was being reset.
                due = reset_at[0] + min(2 * (line.interval(sensor, now) or 0), SECOND)
                is_old = newest.key <= floor or (newest.key <= reset_at and now[0] < due)
                if is_old and newest in moment.messages:
                    raise UnusableError(f"waiting for {sensor.topic} after the reset")
            for flag in line.enders:
                if flag in line.events.values() and holds(line, flag, now):
                    raise UnusableError(
                        f"{flag.label} is still set; if it is never reset, add `hold: 0` to it"
                    )
        self.start, self._steps, self._was_interrupted, line.stands_at = moment, 0, False, None
        return moment

    def was_started(self, since: Key) -> bool:
        return bool(self.line.starter and self.line.starter.yeses(since, EVER))

    def command(self, contents: Sequence[Any]) -> None:
        """Note the messages that were just published, one for each part."""
        for part, content in zip(self._sent, contents, strict=True):
            key = self.now()
            part.add(Message(part.topic, key[0], content, key=key))

    def reported_end(self) -> Key | None:
        """When the robot reported an end, if it has since the last step."""
        assert self.start is not None
        since = self.start.at.key
        reports = (
            flag.yeses((since[0] + flag.lag, LAST) if flag.lag else since, EVER)
            for flag in self.line.enders
        )
        return min((each[0].key for each in reports if each), default=None)

    def let_stand(self, end: Key) -> None:
        """For a step without a command of its own: its action is what stood at the end."""
        if not self._steps:
            raise UnusableError("the episode ended before its first command", NO_ACTION)
        self.line.stands_at = end

    def awaits_execution(self) -> bool:
        """Whether a proposal is out, and the robot has yet to say what it executes."""
        line = self.line
        due = (part for part in line.action if line.proposal and part.spec.when_silent == "drop")
        return not line.stands_at and any(not p.after(line.proposal[0].keys[-1]) for p in due)

    def finish(self, at: Key, calls: Iterable[Control]) -> Step:
        """The step that ends at `at`, once its outcomes are in. It may be a drop."""
        line, start, rules = self.line, self.start, self.line.config.episode
        assert start is not None
        if self._was_interrupted:
            self.start = None
            return Step(start, start, problem=UnusableError("the clock was set", "clock jump"))
        with self._without_waiting():
            end = Boundary(at)
            if not rules.reset_service:  # the robot may reset itself, so an end cuts the step
                end = end_before(line, start.at, end) or end
            step = pair(line, start, observe(line, end))
        self._settle_control(step)
        for call in calls:
            step.obey(call, at)
            if call.verb not in ("mark", "terminate"):
                step.ends.setdefault("truncated", at)
        self._computed.add_events(step)
        step.end_by_events(rules)
        if step.ends:
            self.cut_off(end.key)
        self._steps += 1
        if self._steps == rules.max_steps and not step.ends:
            step.ends["truncated"] = at
        try:
            if step.problem is None:
                step.end.finished()
                self._computed.add_reward(step)
        except UnusableError as error:
            step.problem = error
        self.start = None if step.ends or step.problem else step.end
        return step

    def _settle_control(self, step: Step) -> None:
        """A step is an intervention if its action, the last command, was the person's."""
        line, human = self.line, self.line.config.intervention
        if human and step.command and not step.problem and line.config.hold_of(human.control):
            flag = line.events["intervention"]
            step.events.pop("intervention", None)
            if holds(line, flag, (step.command[0] + max(flag.lag, _TOGETHER), LAST)):
                step.events["intervention"] = step.command
