"""Which step an outcome belongs to: the one with t0 + delay < its time <= t1 + delay."""

from replay_buffer_ros.signals.message import Key
from replay_buffer_ros.steps.items import LAST, nanoseconds
from replay_buffer_ros.steps.series import Outcome
from replay_buffer_ros.steps.timeline import NEARBY, PATIENCE, Boundary, Timeline


def cut(line: Timeline, outcome: Outcome, at: Boundary) -> Key:
    """The last key that belongs to the step that ends at a boundary."""
    if outcome in at.cuts:
        return at.cuts[outcome]
    delay, key = outcome.delay, at.key
    if delay is not None and delay < LAST:
        key = (at.time + delay, LAST) if delay else key
    elif at.final:
        key = (max(at.time, at.final[0][0]) + line.reach(line.states, key), LAST)
    elif at.blank or not line.config.trigger:
        if at.slack and (at.cause or outcome is line.reward):
            since = at.cause.time + at.slack // 2 if at.cause else at.time
            key = max(key, (since + at.slack, LAST))
    elif line.lockstep:
        key = _in_lockstep(line, outcome, key)
    elif delay == LAST:
        key = _before_next_state(line, key, at.time + line.silence(key))
    else:
        # A stream of flags takes no longer to report than from one message to the next.
        stream = outcome in line.events.values() and len(outcome.newest(key, NEARBY + 1)) > NEARBY
        own = line.interval(outcome, key) if stream else None
        key = min(_end_of_burst(line, key), (at.time + (own or line.burst), LAST))
    line.need(key)
    return at.cuts.setdefault(outcome, key)


def _before_next_state(line: Timeline, state: Key, time: int) -> Key:
    following = line.next(line.states, state, time)
    return following.just_before if following else line.bounded(state, time)


def _end_of_burst(line: Timeline, state: Key) -> Key:
    """Half way to the next state. If that comes early, cause decides, unless it is a reset."""
    half = min(line.burst, (line.interval(line.states, state) or LAST) // 2)
    following = line.next(line.states, state, state[0] + 2 * half)
    if following is None:
        return state[0] + half, LAST
    if _is_final(line, state):  # the step after the reset may follow at once too
        second = line.next(line.states, following.key, state[0] + 2 * half) or following
        answers = line.commands.between(following.key, second.key)[-1:]
        return min([(state[0] + half, LAST), *(each.just_before for each in answers)])
    is_early = following.time - state[0] <= half
    for answer in line.commands.between(state, following.key)[:is_early]:
        return answer.just_before
    return (state[0] + following.time) // 2, LAST


def _is_final(line: Timeline, state: Key) -> bool:
    """Whether an end comes in a burst with this state."""
    reach = line.reach(line.states, state)
    ends = [(flag, (state[0] + max(reach, flag.lag), LAST)) for flag in line.enders]
    line.need(max((until for _, until in ends), default=state))
    return any(flag.yeses((state[0] - reach, 0), until) for flag, until in ends)


def _in_lockstep(line: Timeline, outcome: Outcome, state: Key) -> Key:
    """Until the next action. Without one, wait only briefly if every topic has been heard."""
    answer, time = line.commands.after(state), state[0] + PATIENCE
    since = next((each.key for each in line.commands.newest(state)), state)
    brief = line.bounded(state, state[0] + nanoseconds(line.config.step.lateness))
    is_first = len(line.commands.newest(state, 2)) < 2  # so any topic may be yet to speak
    due = (o for o in line.outcomes if is_first or o is line.reward or o.newest(state))
    if all(each.between(since, brief) for each in due):
        time = brief[0]
    if outcome.delay == LAST:
        return _before_next_state(line, state, time)
    limit, following = line.bounded(state, time), line.states.after(state)
    later = [answer, following and line.states.after(following.key)]
    return min([limit, *(each.just_before for each in later if each)])
