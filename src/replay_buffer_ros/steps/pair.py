"""Pair the messages between two moments into a step, or say why they cannot be paired."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from replay_buffer_ros.config.models import Episode
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.fields import join
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps import doubts
from replay_buffer_ros.steps.actions import NO_ACTION, answer
from replay_buffer_ros.steps.items import LAST, VERDICTS, Control
from replay_buffer_ros.steps.levels import check_alive, holds, is_periodic
from replay_buffer_ros.steps.observe import GAP, Moment
from replay_buffer_ros.steps.series import Outcome, Series
from replay_buffer_ros.steps.timeline import Boundary, Timeline
from replay_buffer_ros.steps.windows import cut
from replay_buffer_ros.store import Array

Heard = dict[Outcome, tuple[Key, Key, list[Message]]]  # each outcome's window, and what is in it
RESTART = "restart"


@dataclass(slots=True, eq=False)
class Step:
    """A transition or, with a `problem`, a drop, which still has the events and ends it saw."""

    start: Moment
    end: Moment
    events: dict[str, Key] = field(default_factory=dict)  # those that are set, and since when
    lingering: set[str] = field(default_factory=set)  # events that were still set at the start
    ends: dict[str, Key] = field(default_factory=dict)  # `terminated` and `truncated`
    command: Key | None = None  # None if nothing was commanded
    commands: int = 0  # published within it
    action: Array | None = None
    proposal: Array | None = None
    rewards: list[tuple[Key, float]] = field(default_factory=list)
    reward: float | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)
    problem: UnusableError | None = None
    lost: int = 1  # how many steps a drop stands for
    quiet: bool = False  # the robot seems to be off, or only just on
    success: bool | None = None  # as a person judged the take that ends here

    def obey(self, call: Control, key: Key) -> None:
        """Take an operator's mark or end."""
        if call.event:
            self.events.setdefault(call.event, key)
        if call.verb == "terminate":
            self.ends.setdefault("terminated", key)
            self.success = bool(VERDICTS.index(call.event)) if call.event else self.success

    def end_by_events(self, rules: Episode) -> None:
        for name, events in (("terminated", rules.terminate_on), ("truncated", rules.truncate_on)):
            if self.events.keys() & events:
                self.ends[name] = self.end.at.key


def pair(line: Timeline, start: Moment, end: Moment) -> Step:
    step, heard = Step(start, end), Heard()
    for outcome in line.outcomes:
        after, until = cut(line, outcome, start.at), cut(line, outcome, end.at)
        heard[outcome] = after, until, outcome.between(after, until)
    is_last = any(each.payload is True for flag in line.enders for each in heard[flag][2])
    for flags, found in ((line.events, step.events), (line.ends, step.ends)):
        for name, flag in flags.items():
            after, until, messages = heard[flag]
            if yes := next((each.key for each in messages if each.payload is True), None):
                found[name] = yes
            elif flags is line.events and holds(line, flag, after):
                if messages and not is_periodic(flag, line.nearby(flag, until)[-1], repeats=1):
                    step.lingering.add(name)
                    if is_last and _is_the_resets(line, step, heard, flag):
                        messages = []
                if not messages:
                    found[name] = after
    step.problem = _barrier(line, start, end) or end.problem or start.problem
    for part in (_command, _check, _reward):
        try:
            part(line, step, heard, is_last)
        except UnusableError as error:
            step.problem = step.problem or error
    if step.problem:
        _weigh(line, step)
    return step


def _weigh(line: Timeline, step: Step) -> None:
    start, end = step.start.at, step.end.at
    length = line.step_length(start.key) if line.config.trigger else line.period
    recent = line.commands.between((end.time - length, 0), end.key)
    only_opens = step.start.problem is not None and not (line.config.trigger and start.cause)
    is_on = recent or (line.config.trigger and end.cause)
    step.quiet = not is_on if step.end.problem else only_opens
    if any(each.blank and each.key in line.stops for each in (start, end)):
        step.lost = 0
    elif step.problem and step.problem.reason == GAP and not line.lockstep:
        step.lost = max(round((end.time - start.time) / length), 1)
    elif line.lockstep and end.cause:
        _weigh_in_lockstep(line, step, end.cause)


def _weigh_in_lockstep(line: Timeline, step: Step, state: Message) -> None:
    """Each command makes a step, and a rated state that follows another had a command."""
    start = step.start.at.key
    if step.problem and step.problem.reason == "lost message":
        step.lost = max(len(line.commands.between(start, state.key)), state.skipped + 1)
    before = line.states.newest(start, 2)[-1:]
    if (
        step.command is None
        and len(step.rewards) == 1
        and before
        and before[0].key > line.floor(start)
    ):
        step.command = None if line.commands.between(before[0].key, start) else start


def _barrier(line: Timeline, start: Moment, end: Moment) -> UnusableError | None:
    floor = line.floor(end.at.key)
    if floor >= start.at.key:
        return UnusableError("an observation has a new publisher", RESTART)
    old = next((each.topic for each in start.messages if each.key <= floor), None)
    return UnusableError(f"waiting for {old} after the reset", "no observation") if old else None


def _command(line: Timeline, step: Step, heard: Heard, is_last: bool) -> None:
    start, end = step.start, step.end.at
    if start.at.blank or end.blank:  # nothing is held for a robot that is not there
        sent = line.commands.between(start.at.key, end.key)
        step.command = sent[0].key if sent else None
        return
    step.command = start.at.key  # even if it is lost or unreadable
    for part in line.action:
        _check_whole(part, start.at.key, end.key)
    try:
        step.command, lead = answer(line, line.commands, start, step.end)
    except UnusableError as error:
        step.command = None if error.reason == NO_ACTION else step.command
        raise
    parts = [
        lead if p is line.commands else answer(line, p, start, step.end)[1] for p in line.action
    ]
    step.action = join(parts)
    step.commands = len(line.commands.between(start.at.key, end.key))
    step.labels = line.labels.newest(max(start.at.key, step.command))[0].payload
    if line.proposal:
        with suppress(UnusableError):
            step.proposal = join([answer(line, part, start, step.end)[1] for part in line.proposal])


def _check_whole(series: Series, after: Key, until: Key) -> None:
    if series.has_hole(after[0], until[0]):
        raise UnusableError(f"{series.label}: {series.topic} lost messages", "lost message")


def _check(line: Timeline, step: Step, heard: Heard, is_last: bool) -> None:
    start, end = step.start.at, step.end.at
    if step.problem:
        return
    if line.config.trigger:
        _check_whole(line.states, start.key, end.key)
        doubts.check_states(line, start, end, is_last)
    elif is_last:
        doubts.check_final(line, step.start, step.end)
    for outcome, (after, until, messages) in heard.items():
        _check_whole(outcome, after, until)
        if outcome.delay == LAST:  # it runs to the next state, so that must not be missing
            _check_whole(line.states, after, until)
        if error := next((m.payload for m in messages if type(m.payload) is UnusableError), None):
            raise error
        if outcome is not line.reward and outcome.keys and not messages:
            check_alive(line, outcome, after)
        if outcome.delay is not None or not line.config.trigger:
            continue
        if line.lockstep or end.time - start.time <= line.reach(line.states, end.key):
            doubts.check_order(line, outcome, end, messages)
        if not line.lockstep and outcome not in line.events.values():
            doubts.check_timing(line, outcome, start, end, until)


def _reward(line: Timeline, step: Step, heard: Heard, is_last: bool) -> None:
    if not (reward := line.reward) or not (spec := line.config.reward):
        return
    (after, until, messages), start, end = heard[reward], step.start.at, step.end.at
    count = len(messages)  # with a trigger, a surplus may also be a late one from the step before
    if is_last and len(messages) > 1 and not step.problem:
        messages = _without_the_resets(line, reward, step, messages, until)
        count = count if line.config.trigger else len(messages)
    step.rewards = [(each.key, line.read_reward(each)) for each in messages]
    if not step.problem:
        doubts.check_count(line, reward, start, end, count, is_last)
    held = reward.newest(after) if spec.when_silent == "hold" and not messages else []
    if held and held[0].time > line.opening(start.key)[0] + (after[0] - start.time):
        step.reward = line.read_reward(held[0])
    elif messages or spec.when_silent == "zero":
        step.reward = sum(value for _, value in step.rewards)
    else:
        raise UnusableError(f"reward: nothing on {reward.topic} in this step", "no reward")


def _final_and_reset(line: Timeline, end: Moment, until: Key) -> tuple[Key, Message | None]:
    """An episode's final state, and the next one if its burst may reach into the last step."""
    final = next((m.key for m in end.messages if m.topic == line.states.topic), until)
    return final, line.next(line.states, final, until[0] + line.burst * (not line.lockstep))


def _is_the_resets(line: Timeline, step: Step, heard: Heard, flag: Outcome) -> bool:
    """Whether a level was released only with the reset state, and so held to the episode's end."""
    after, until, (release, *_) = heard[flag]
    (final, reset), reward = _final_and_reset(line, step.end, until), line.reward
    if reset is None or not final < release.key < reset.key:
        return reset is not None and release.key > reset.key
    if reward is None or flag.delay is not None or not _leads(line, flag.newest(after)[0]):
        return False
    burst = Boundary(reset.key, reset, final=None if line.config.trigger else (reset.key, 0))
    rewards = reward.between(heard[reward][0], cut(line, reward, burst))
    return len(rewards) > len(line.states.between(step.start.at.key, final))  # it has a burst


def _leads(line: Timeline, report: Message) -> bool:
    """Whether it came before the state that it reports on."""
    lag, lead = line.lag(report.time)
    answers = line.commands.between((report.time - lag, LAST), report.key)
    return bool(answers) if line.lockstep else lead < lag


def _without_the_resets(
    line: Timeline, reward: Outcome, step: Step, heard: list[Message], until: Key
) -> list[Message]:
    """A reset that follows at once may have a reward of its own, on the same side of its state."""
    final, reset = _final_and_reset(line, step.end, until)
    due = len(line.states.between(step.start.at.key, final))
    if not reset or not 0 < due < len(heard):
        return heard
    led = heard[due - 1].key <= final and doubts.comes_with_each_state(line, reward, final)
    return heard[:due] + [each for each in heard[due:] if each.key <= (final if led else reset.key)]
