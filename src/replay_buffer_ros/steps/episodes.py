"""The one machine that decides where takes and episodes start and end."""

from bisect import insort
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from replay_buffer_ros.errors import NotReadyError, ReplayBufferError, UnusableError
from replay_buffer_ros.signals.message import Key
from replay_buffer_ros.steps.advice import AmbiguousError
from replay_buffer_ros.steps.computed import Computed
from replay_buffer_ros.steps.items import LAST, SECOND, Control, Reporter
from replay_buffer_ros.steps.observe import GAP, Moment
from replay_buffer_ros.steps.pair import RESTART, Step
from replay_buffer_ros.steps.series import HISTORY
from replay_buffer_ros.steps.timeline import EVER, NEVER, Timeline

_STANDING = 2 * SECOND  # a yes that repeats sooner is no new start
_NO_EPISODE = "no episode is open, or its last step was dropped, so no step has the end"


class Sink(Protocol):
    """Where finished steps go."""

    def store(self, step: Step, new_episode: bool, new_take: bool) -> None:
        """Raises UnusableError if the step cannot be stored."""

    def end_episode(self) -> None: ...

    def protect(self, event: str) -> None:
        """Keep the newest stored step and those around it, as the lead-up to an event."""

    def mark(self, event: str, flag: bool = True) -> str:
        """The same by hand; with `flag`, that step gets the event. Return what to reply."""

    def discard_take(self) -> str: ...


class Episodes:
    """A take runs from a start to an end, and drops cut it into episodes.

    The last commanded step is held back until another follows, since an end may yet belong to it.
    """

    def __init__(self, line: Timeline, sink: Sink, reporter: Reporter, manual: bool) -> None:
        self.paused = False
        self.held: Step | None = None
        # What has come since the held step, and waits for it to be stored or to get an end:
        self._marks: list[tuple[str, Control | None]] = []
        self._late_rewards: list[tuple[Key, float]] = []
        self._line, self._sink, self._reporter, self._manual = line, sink, reporter, manual
        self._rules, self._computed = line.config.episode, Computed(line.config)
        self._ending = {*self._rules.terminate_on, *self._rules.truncate_on}
        self._from = LAST if manual else -LAST  # steps that start earlier are between takes
        self._resting = manual  # nothing has been commanded since the last take
        self._take_steps = self._episode_steps = 0
        self._last: Moment | None = None  # where the stored episode stands
        self._pending: dict[tuple[str, bool], tuple[int, str]] = {}  # drops, if the take goes on
        self._set: set[str] = set()  # the events of the last step
        self._blocking: set[str] = set()  # events that ended the take and have not cleared
        self._calls: list[tuple[Control, Key]] = []  # ends that belong to the step in progress
        self._unsure = False  # whether the state at the last end was really the final one

    @property
    def awaiting_start(self) -> bool:
        return self._from == LAST

    @property
    def awaits_an_end(self) -> bool:
        """Whether the config expects takes to be ended by a person or an event."""
        return self._manual or bool(self._ending)

    def take(self, step: Step) -> None:
        calls, self._calls = self._calls, []
        for call, key in calls:
            step.obey(call, key)
        unknown = self._computed.add_events(step)
        self._blocking &= {*step.events, *step.lingering, *unknown}
        ending = self._ending.intersection(step.events) - self._blocking
        end = min([*step.ends.values(), *(step.events[name] for name in ending)], default=None)
        rising, self._set = step.events.keys() - self._set, {*step.events, *(self._set & unknown)}
        started, stored = self._started(step, end), False
        goes_on = step.command is not None and step.command <= (end or EVER)
        is_full = self.held and self.held.ends  # at max_steps, where an end may still follow
        if started is not None and not end and not self.awaiting_start:
            self._abandon(started)
        elif is_full and goes_on:
            self._close()
        if self.paused or min(step.start.at.key, step.command or EVER)[0] < self._from:
            self._protect(() if self.paused else rising)
        elif self._blocking:
            self._wait_to_clear(step, min(self._blocking))
        else:
            self._record(step, end, rising)
            stored = end is not None and not self._resting and self._end_take(step)
        if end is not None:
            self._blocking |= ending
            insort(self._line.barriers, self._barrier(step, end))
        if started is not None:
            self._start(started)
        for call, _ in calls:
            if stored:
                call.reply.set_result("the take has ended, at its last commanded step")
            else:
                call.reply.set_exception(NotReadyError(_NO_EPISODE))

    def _started(self, step: Step, end: Key | None) -> int | None:
        """When the start topic began a take. Within one, a standing yes does not."""
        if (topic := self._line.starter) is None:
            return None
        for yes in topic.yeses(max(step.start.at.key, end or NEVER), step.end.at.key):
            before = topic.newest(yes.key, 2)[1:]
            stands = any(
                each.payload is True and yes.time - each.time < _STANDING for each in before
            )
            if end or self.awaiting_start or not stands:
                return yes.time
        return None

    def _barrier(self, step: Step, end: Key) -> Key:
        """The state that an end's step ends on is the final one, unless it may be the reset."""
        at, reason = step.end.at, step.problem and step.problem.reason
        is_late = reason == GAP and end[0] < at.time - self._line.burst
        is_idle = step.command is None and not step.start.at.blank
        return min(end, at.key) if at.blank or is_late or is_idle else at.key

    def _record(self, step: Step, end: Key | None, rising: set[str]) -> None:
        reason = step.problem.reason if step.problem else None
        if reason == RESTART and self._resting:  # from the final state to the reset state
            self._protect(rising)
            if self._unsure and step.command is not None:
                self._reporter.drop("after an end", "a step after a doubtful end may cross a reset")
        elif end and self.held and reason != RESTART and (step.command or EVER) > end:
            self._move_end(step, end, self.held)
        elif end and not step.problem and (step.command or NEVER) > end:  # as in driving home
            self._protect(rising)
        elif step.problem:
            self._lose(step, step.problem, end is not None, rising)
        else:
            self._release()
            self._begin()
            self._count_pending(including_quiet=True)
            if step.start is not self._last:
                self._protect(rising if self._take_steps else ())  # it rose in the gap, or after it
                self._episode_steps = 0
            self.held = step
            if self._episode_steps + 1 == self._rules.max_steps and end is None:
                step.ends["truncated"] = step.end.at.key

    def _start(self, time: int) -> None:
        self._from = time
        if self._manual:  # so that a discard cannot reach the take before
            self._take_steps = 0

    def _begin(self) -> None:
        if self._resting:
            self._resting, self._take_steps = False, 0

    def _move_end(self, step: Step, end: Key, held: Step) -> None:
        """An end that follows the last command goes to that step, with its events and reward."""
        line, idle = self._line, {name: end for name, call in self._marks if call is None}
        held.ends, held.events = step.ends, idle | step.events | held.events
        held.success = step.success
        self._keep_rewards(step, end[0])
        until = (end[0] + max(line.burst, (line.reward and line.reward.delay) or 0), LAST)
        late = [
            value for key, value in self._late_rewards if key < min(step.command or EVER, until)
        ]
        if late:
            held.reward = sum(late) + sum(value for _, value in held.rewards)

    def _keep_rewards(self, step: Step, time: int) -> None:
        """A reward that comes only now and then is the last command's; else only the end's own."""
        spec = self._line.config.reward
        since = -LAST if spec and spec.when_silent == "zero" else time - self._line.burst
        heard = (*self._late_rewards, *step.rewards)
        self._late_rewards = [each for each in heard if each[1] and each[0][0] >= since][-HISTORY:]

    def _lose(self, step: Step, problem: UnusableError, is_last: bool, rising: set[str]) -> None:
        commanded, detail = step.command is not None, str(problem)
        if commanded or problem.reason == RESTART:
            self._release()
            self._break()
        elif self.held:
            self._keep_rewards(step, step.end.at.time)
        self._protect(rising)
        if commanded and (step.lost or is_last):
            self._begin()
        if isinstance(problem, AmbiguousError):
            self._reporter.advise(problem.subject, detail)
        has_begun = self._take_steps or self.held  # until then, the robot may be starting up
        if is_last and commanded:
            count = max(step.lost, 1) if self._line.lockstep else 1
            self._reporter.drop(problem.reason, f"an episode's last step: {detail}", count)
        elif step.lost and not self._resting and (has_begun or not step.quiet):
            count, _ = self._pending.get((problem.reason, step.quiet), (0, ""))
            self._pending[problem.reason, step.quiet] = count + step.lost, detail
            if step.quiet:
                self._reporter.warn(problem.reason, detail)
        if step.lost:
            self._reporter.wait(problem.reason, detail)
        if self.held is None:
            self._count_pending(including_quiet=commanded and not step.quiet)
        if problem.reason == RESTART and not self._manual:
            self._take_steps = 0

    def _wait_to_clear(self, step: Step, event: str) -> None:
        """Or a held bumper would make an episode of every step."""
        detail = f"waiting for {event} to clear; if it is never reset, add `hold: 0` to it"
        if self._manual and step.command is not None and step.lost:
            self._reporter.drop("event still set", detail)
        self._reporter.wait("event still set", detail)

    def _count_pending(self, including_quiet: bool) -> None:
        for reason, quiet in [each for each in self._pending if including_quiet or not each[1]]:
            count, detail = self._pending.pop((reason, quiet))
            self._reporter.drop(reason, detail, count)

    def _protect(self, events: Iterable[str]) -> None:
        """An event that no stored step has must still keep its lead-up."""
        for name in sorted(events):
            if self.held is None or self.held.start is self._last:
                self._sink.protect(name)
            if self.held is not None and (name, None) not in self._marks:
                self._marks.append((name, None))

    def _end_take(self, step: Step) -> bool:
        self._unsure = self.held is not step
        stored = self._close()
        if not stored:
            self._reporter.warn("lost end", "an episode ended, but its last step is not stored")
        return stored

    def _abandon(self, time: int) -> None:
        """End the take where it stands. The robot may be reset, as after any other end."""
        if not self._resting:
            insort(self._line.barriers, (time, 0))
        self._close()

    def _close(self) -> bool:
        stored = self._release()
        self._break()
        self._pending.clear()
        self._resting, self._from = True, LAST if self._manual else -LAST
        return stored

    def _break(self) -> None:
        self._last = None
        self._sink.end_episode()

    def _release(self) -> bool:
        """Store the held step, if there is one and that can be done."""
        step, marks = self.held, self._marks
        self.held, self._marks, self._late_rewards = None, [], []
        if step is None:
            return False
        step.end_by_events(self._rules)
        try:
            self._computed.add_reward(step)
            self._sink.store(step, step.start is not self._last, not self._take_steps)
            self._last = step.end
            self._take_steps, self._episode_steps = self._take_steps + 1, self._episode_steps + 1
        except UnusableError as error:
            self._reporter.drop(error.reason, str(error))
            self._break()
            self._protect(step.events)
        for name, call in marks:
            if call:
                self._reply(call, partial(self._sink.mark, name))
            else:
                self._sink.protect(name)
        return self._last is not None

    def answer_marks(self) -> None:
        """The held step may wait long for an end. What leads up to it can be protected now."""
        for name, call in self._marks:
            if call and not call.reply.done():
                self._reply(call, partial(self._protect_lead_up, name))

    def _protect_lead_up(self, event: str) -> str:
        pending = f"the last step gets {event!r} when it is stored, with the next command or an end"
        if self.held is None or self.held.start is not self._last:
            raise NotReadyError(f"nothing of this episode is on the disk yet; {pending}")
        self._sink.mark(event, flag=False)
        return f"the steps so far are protected; {pending}"

    def stop_waiting(self) -> None:
        """Store the held step without an end."""
        if self.held and self.held.ends:
            self._close()
        self._release()
        self._count_pending(including_quiet=False)

    def interrupt(self) -> None:
        """Nothing that follows joins on, and its clock may be another."""
        self.stop_waiting()
        self._break()
        self._from = LAST if self.awaiting_start else -LAST
        for call, _ in self._calls:
            call.reply.set_exception(NotReadyError(_NO_EPISODE))
        self._calls = []

    def is_ending(self, call: Control) -> bool:
        return call.verb == "terminate" or (call.verb == "mark" and call.event in self._ending)

    def control(self, call: Control, key: Key) -> None:
        """Act on a call, once every step that ended before it has been taken."""
        if self.is_ending(call):
            self._calls.append((call, key))
        elif call.verb == "mark" and self.held:
            self._marks.append((call.event, call))
            if call.event in self._line.config.event_names:  # so that the reward sees it
                self.held.events.setdefault(call.event, key)
        elif call.verb == "mark":
            self._reply(call, partial(self._sink.mark, call.event))
        else:
            self._reply(call, partial(self._switch, call, key))

    def _switch(self, call: Control, key: Key) -> str:
        waiting_since, is_empty = self._from, not (self.held or self._take_steps)
        if call.verb in ("pause", "resume"):
            self._close()
        else:
            self._abandon(key[0])
        if call.verb == "discard":
            if is_empty:
                raise NotReadyError("the take has ended, and it has no stored step to discard")
            return self._sink.discard_take()
        if call.verb == "start":
            self._start(call.time)
            return "a new episode starts" + (" after resume" if self.paused else "")
        if call.verb == "resume":
            self.paused, self._from = False, waiting_since
            return "waiting for start_episode" if self.awaiting_start else "recording"
        self.paused |= call.verb == "pause"
        return "paused" if call.verb == "pause" else "the episode is truncated"

    @staticmethod
    def _reply(call: Control, act: Callable[[], str]) -> None:
        try:
            answer = partial(call.reply.set_result, act())
        except ReplayBufferError as error:  # no request may stop the recording
            answer = partial(call.reply.set_exception, error)
        if not call.reply.done():  # as it is for a mark that was answered early
            answer()
