"""When a reward or an end could belong to another step, or a state may be missing."""

from bisect import bisect_right
from itertools import accumulate, pairwise

from replay_buffer_ros.config.models import Reward
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.advice import (
    AmbiguousError,
    delay_advice,
    order_advice,
    straddle_advice,
)
from replay_buffer_ros.steps.items import LAST, SECOND
from replay_buffer_ros.steps.lags import is_habit
from replay_buffer_ros.steps.levels import has_said_no, is_periodic
from replay_buffer_ros.steps.observe import GAP, Moment
from replay_buffer_ros.steps.series import Outcome
from replay_buffer_ros.steps.timeline import NEARBY, Boundary, Timeline
from replay_buffer_ros.steps.windows import cut


def check_states(line: Timeline, start: Boundary, end: Boundary, is_last: bool) -> None:
    """Without sequence numbers, a loss shows only as a long gap. So does a missing final state."""
    states = line.states.between(start.key, end.key)
    if not is_last and all(each.numbered for each in states):
        return
    usual = line.interval(line.states, start.key) or LAST
    if line.lockstep and not (usual >= line.burst and line.is_steady(line.states, start.key)):
        return
    usual = usual if line.reward or line.lockstep else max(usual, line.period)
    gap = max(b - a for a, b in pairwise([start.time, *(each.time for each in states)]))
    if gap <= max(1.7 * usual, usual + line.burst // 2):
        return
    if all(each.numbered for each in states):  # late, but only a reset if the policy goes on
        following = line.next(line.states, end.key, end.time + SECOND)
        until = following.key if following else (end.time + SECOND, 0)
        if not line.commands.between(end.key, until):
            return
    silence = f"{line.states.topic} was silent for {gap / 1e9:.2f} s"
    raise UnusableError(f"{line.states.label}: {silence}", GAP)


def check_final(line: Timeline, start: Moment, end: Moment) -> None:
    """An episode's last step needs an observation of its own, unless the sensors are slow."""
    slow = (line.interval(line.states, end.at.key) or 0) > 1.15 * line.period
    if start.messages == end.messages and not slow and all(f.delay is None for f in line.enders):
        raise UnusableError(
            f"{line.states.topic} sent nothing between the last command and the episode's end; "
            "if the end is reported late, give its `delay`",
            "no observation",
        )


def check_timing(
    line: Timeline, outcome: Outcome, start: Boundary, end: Boundary, until: Key
) -> None:
    """With no delay declared, a reward or an end must come in a burst with a state."""
    is_reward, commands, silent = outcome is line.reward, line.commands, line.silence(end.key)
    following = line.next(line.states, end.key, end.time + silent)
    horizon = following.key if following else line.bounded(end.key, end.time + silent)
    line.need(ahead := max(horizon, line.bounded(end.key, end.time + line.period)))
    # If the policy has stopped here, whatever follows can only be about this step or none.
    goes_on = (
        commands.spec.when_silent != "drop"
        or commands.spec.next
        or commands.between(end.key, ahead)
    )
    until = max(until, horizon if is_reward else ahead) if goes_on else until
    heard = (outcome.between if is_reward else outcome.yeses)(start.key, until)
    if not heard:
        return
    nearby, second = line.nearby(outcome, heard[-1].key), line.states.after(start.key) or end
    line.need((nearby[-1][0] + line.burst, LAST))
    usual = line.interval(line.states, end.key) or 0
    count = sum(line.is_stray(time, usual) for time, _ in nearby)
    habit = is_habit(count, len(nearby))
    for each in heard:
        within = is_reward and second.key < each.key < end.key  # where it changes no sum
        stray = not within and line.is_stray(each.time, usual)
        if habit or stray:
            raise AmbiguousError(outcome.label, delay_advice(line, outcome, each.key, habit))


def check_order(line: Timeline, outcome: Outcome, end: Boundary, heard: list[Message]) -> None:
    """In lockstep, a quick policy may answer a state before that state's outcomes are out."""
    if line.lockstep and _runs_on_unanswered(line, outcome, end, heard):
        raise AmbiguousError(outcome.label, order_advice(outcome))
    if heard and heard[0].key >= end.key:
        return
    dense = comes_with_each_state(line, outcome, end.key)
    if not heard and dense and outcome is not line.reward:
        raise AmbiguousError(outcome.label, order_advice(outcome))
    if not heard or (outcome in line.events.values() and not dense):
        return

    def is_early(key: Key) -> bool:
        lag, lead = line.lag(key[0])
        return 0 < lag <= line.burst and lead > max(4 * lag, 2 * line.burst)

    nearby = line.nearby(outcome, heard[0].key)
    early = is_early(heard[0].key) and 2 * sum(map(is_early, nearby)) > len(nearby) > 3
    sent = line.commands.keys
    answers = {bisect_right(sent, state) for state in _run(line, outcome, end.key)[:-1]}
    counts = _counts(outcome, [sent[each] for each in sorted(answers) if each < len(sent)])
    behind = dense and 0 in counts and max(accumulate(1 - each for each in reversed(counts))) > 0
    if early or behind:
        raise AmbiguousError(outcome.label, order_advice(outcome))


def _runs_on_unanswered(
    line: Timeline, outcome: Outcome, end: Boundary, heard: list[Message]
) -> bool:
    """If the answer is lost, or two more states come without one, reports may be about any."""
    following, until = line.states.after(end.key), cut(line, outcome, end)
    second = following and line.states.after(following.key)
    is_open = (second and until == second.just_before) or line.commands.has_hole(end.time, until[0])
    return is_open and any(each.key > end.key and each.payload is not False for each in heard)


def check_count(
    line: Timeline, reward: Outcome, start: Boundary, end: Boundary, heard: int, is_last: bool
) -> None:
    """A reward that comes once for each step or state shows, by its count, that one has slipped."""
    due = len(line.states.between(start.key, end.key))
    is_extra = heard > (due if start.cause and end.cause else 1)
    if (start.slack or end.slack) and is_extra and line.keeps_pace(reward, end.key, line.period):
        raise AmbiguousError("reward", straddle_advice(line, reward))
    by_state = line.config.trigger and not line.lockstep and reward.spec.delay != 0
    is_plain = heard == due and reward.delay is None
    if not by_state or is_plain or not comes_with_each_state(line, reward, end.key):
        return
    reach, ahead = line.reach(line.states, end.key), line.nearby(line.states, end.key)[-1]
    delay = reward.lag or reach
    line.need((ahead[0] + delay, LAST))
    earlier = [Boundary(key) for key in _run(line, reward, start.key)[-2:]]
    before = _counts(reward, [cut(line, reward, each) for each in earlier])
    reaches_on = reward.delay or line.lag(end.time)[1] <= 2 * reach  # into the next state's reports
    surplus = heard > due and (before == [0] or (reaches_on and not is_last))
    # A quick reset shares its window with the final state.
    run = [a for (a, _), (b, _) in pairwise(_run(line, reward, ahead)) if b - a > 2 * reach]
    counts = _counts(reward, [(time + delay, LAST) for time in run])
    unsteady = reward.delay and 0 in counts and counts.count(2) > 1
    if heard < due or surplus or unsteady:
        detail = f"reward: {reward.topic} does not come once for each state"
        raise UnusableError(detail, "no reward" if heard < due else "late message")


def comes_with_each_state(line: Timeline, outcome: Outcome, key: Key) -> bool:
    """Or nearly: a reset state may have none."""
    states, spec = line.nearby(line.states, key) or [key], outcome.spec
    share = _counts(outcome, [states[0], states[-1]])[0] / max(len(states) - 1, 1)
    if isinstance(spec, Reward):
        return 0.65 < share < 1.5 and spec.when_silent == "drop"
    least = 0.65 if is_periodic(outcome, states[-1], 1) else 0.69  # or it may just change often
    return least < share < 1.5 and len(states) > 8 and has_said_no(outcome, states[-1])


def _run(line: Timeline, outcome: Outcome, key: Key) -> list[Key]:
    """The last few states of this episode, since the topic last lost a message."""
    keys, holes = line.states.keys, (to for since, to in outcome.holes if since < key[0])
    since, end = max(line.floor(key), (max(holes, default=-LAST), 0)), bisect_right(keys, key)
    return keys[max(bisect_right(keys, since), end - NEARBY) : end]


def _counts(outcome: Outcome, cuts: list[Key]) -> list[int]:
    return [b - a for a, b in pairwise([bisect_right(outcome.keys, each) for each in cuts])]
