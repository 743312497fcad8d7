"""Where steps meet when there is no trigger: at ticks or commands, and at ends."""

from replay_buffer_ros.signals.message import Key
from replay_buffer_ros.steps.items import LAST, SECOND, nanoseconds
from replay_buffer_ros.steps.series import Series
from replay_buffer_ros.steps.timeline import NEARBY, Boundary, Timeline


def next_instant(line: Timeline, start: Boundary) -> Boundary:
    regular = _next_command(line, start) if line.config.step.by else _next_tick(line, start)
    if (stop := line.bounded(start.key, LAST)) < regular.key:
        regular = Boundary(stop, blank=True)
    return end_before(line, start, regular) or regular


def _next_tick(line: Timeline, start: Boundary) -> Boundary:
    tick = (start.time // line.period + 1) * line.period
    key, reward = (tick, LAST), line.reward
    if reward is None or reward.delay is not None:
        return Boundary(key)
    line.need(ahead := (tick + 2 * line.burst, LAST))
    interval, reach = line.interval(reward, ahead), line.reach(reward, ahead)
    around = ((tick - reach, 0), (tick + reach, LAST))
    keys, state = line.nearby(reward, around[1], 4 * NEARBY), None
    apart = (min(line.lag(time)) > reach for time, _ in keys[-NEARBY:])
    if all(line.keeps_pace(each, ahead, interval) for each in line.sensors) and sum(apart) < 2:
        seen = (m for each in line.sensors for m in each.newest((tick + 2 * reach, LAST)))
        state = max(seen, key=lambda m: m.key, default=None)
        keys = [*keys, *line.nearby(line.states, around[1])]
        keys += [m.key for each in line.outcomes for m in each.between(*around)]
    elif not line.keeps_pace(reward, ahead, line.period):
        return Boundary(key)
    # A tick that has been falling inside a burst, or a timer's jitter, moves to just after it.
    phases = [(time + reach - 1) % line.period for time, _ in keys]
    if len({phase < reach for phase in phases if phase < 2 * reach}) < 2:
        return Boundary(key)
    return Boundary(max(key, state.key) if state else key, state, slack=reach)


def _next_command(line: Timeline, start: Boundary) -> Boundary:
    commands, lead = line.commands, nanoseconds(line.commands.spec.delay or 0)
    after, usual, wait = (start.time + lead, start.key[1]), line.period, line.period
    if start.cause:
        after, gaps = start.cause.key, line.gaps(commands, start.cause.key)
        interval = gaps[len(gaps) // 2] if gaps else None
        usual, wait = interval or usual, 5 * max(interval or SECOND, line.period) // 2
    if command := line.next(commands, after, after[0] + wait):
        return Boundary((command.time - lead, command.key[1] - 1), command)
    return Boundary((start.time + usual, LAST))  # the last command still gets its step


def final_key(line: Timeline, sensor: Series, end: Key, delay: int) -> Key:
    """The message that an end reports on: the first within its delay, or in a burst with it."""
    reach = line.reach(sensor, end)
    first = line.next(sensor, (end[0] - (delay or reach), -1), end[0] + reach)
    return first.key if first else (end[0] - delay, end[1])


def end_before(line: Timeline, start: Boundary, regular: Boundary) -> Boundary | None:
    """By the next tick or command the robot may have been reset, so an end cuts its step short."""
    found = []
    for flag in () if start.final or start.blank else line.enders:
        delay = flag.lag
        line.need(until := (regular.time + delay + line.burst, LAST))
        for yes in flag.yeses((start.time + delay, start.key[1]), until)[:1]:
            finals = [final_key(line, each, yes.key, delay) for each in line.sensors]
            key = max(*finals, (yes.time - delay, yes.key[1]), start.key)
            # An event may come at any time, so it waits for the tick to be observed at all.
            observed = flag in line.ends.values() or line.states.between(start.key, key)
            if observed and min(*finals, (yes.time - delay, yes.key[1])) <= regular.key:
                found.append(Boundary(key, final=(yes.key, delay)))
    return min(found, key=lambda each: each.key, default=None)
