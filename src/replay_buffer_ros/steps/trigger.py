"""Where steps meet when there is a trigger: at its messages, thinned to the rate."""

from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.items import LAST, nanoseconds
from replay_buffer_ros.steps.timeline import EVER, PATIENCE, Boundary, Timeline
from replay_buffer_ros.steps.windows import cut

_FLOOD = 100_000  # messages on one topic that may wait for a state in lockstep


def next_state(line: Timeline, start: Boundary) -> Boundary:
    if line.lockstep:
        return _next_in_lockstep(line, start)
    key, period, ahead = start.key, line.period, (start.time + line.period, LAST)
    line.need(line.bounded(key, start.time + 2 * (period + line.burst)))  # as far as pairing looks
    interval, silence = line.interval(line.states, ahead), line.silence(ahead)
    paced = line.keeps_pace(line.commands, ahead, period)
    until = key[0] + (silence if start.cause else line.step_length(key))
    while state := line.next(line.states, key, until):
        if not (interval and line.is_fast(interval)) or _is_kept(line, start, key, state, paced):
            return Boundary(state.key, state)
        key, until = state.key, state.time + silence
    return Boundary(line.bounded(key, until), blank=True)


def _is_kept(line: Timeline, start: Boundary, before: Key, state: Message, paced: bool) -> bool:
    """Thinning keeps an episode's first and last states, and those nearest to the ticks."""
    period, here = line.period, Boundary(state.key, state)
    if (following := line.next(line.states, state.key, state.time + period)) is None:
        return True
    for flag in line.enders:
        line.need(ahead := (following.time + flag.lag, LAST))
        is_near = flag.yeses(before, ahead)  # which is quicker to rule out
        if is_near and flag.yeses(cut(line, flag, start), cut(line, flag, here)):
            return True
    elapsed, opening = state.time - start.time, start.blank or line.floor(state.key) >= start.key
    if paced:  # the policy runs at the rate, so keep the states that it answered
        answered = line.commands.between(state.key, following.key)
        return elapsed >= (0 if opening else period // 2) if answered else elapsed >= 1.5 * period
    since, until = ((each + state.time - 1) // (2 * period) for each in (before[0], following.time))
    return opening or (since < until and elapsed > period // 4)


def _next_in_lockstep(line: Timeline, start: Boundary) -> Boundary:
    age, after = line.states.spec.max_age, line.states.after(start.key)
    until = LAST if age is None or start.blank else start.time + max(nanoseconds(age), 1)
    for flag in line.enders:  # an end does not wait for a state that may never come
        for yes in flag.yeses(start.key, after.key if after else EVER)[:1]:
            until = min(until, yes.time + PATIENCE)
    if not after and any(len(each.messages) > _FLOOD for each in (*line.action, *line.outcomes)):
        return Boundary(line.now, blank=True)
    if state := line.next(line.states, start.key, until):
        return Boundary(state.key, state)
    return Boundary(line.bounded(start.key, until), blank=True)
