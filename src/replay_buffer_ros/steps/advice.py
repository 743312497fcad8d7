"""The config lines that settle what is ambiguous. Statistics advise here, and place nothing."""

import cmath
from contextlib import suppress
from typing import Any

from replay_buffer_ros.config.flow import flow
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.message import Key
from replay_buffer_ros.steps.items import LAST, SECOND, Reporter
from replay_buffer_ros.steps.lags import delay_for, lags_of, usual_gap
from replay_buffer_ros.steps.series import HISTORY, Outcome, Series
from replay_buffer_ros.steps.timeline import NEARBY, PATIENCE, NotYetError, Timeline

_ENOUGH = 8  # messages to judge a topic by


class AmbiguousError(UnusableError):
    """A message could belong to either of two steps, until the config says which."""

    def __init__(self, subject: str, detail: str) -> None:
        super().__init__(detail, "ambiguous timing")
        self.subject = subject


def _line(line: Timeline, outcome: Outcome, **added: float) -> str:
    """The topic's entry in the config, with more keys."""
    entry: dict[str, Any] = outcome.spec.model_dump(exclude_defaults=True) | added
    section, *keys = line.config.place_of(outcome.label)
    for key in reversed(keys):
        entry = {key: entry}
    return f"`{section}: {flow(entry)}`"


def _history(line: Timeline, outcome: Outcome) -> tuple[list[int], list[int]]:
    states = [time for time, _ in line.states.keys[-HISTORY:]]
    return states, [time for time, _ in outcome.keys[-HISTORY:] if states[0] <= time]


def delay_advice(line: Timeline, outcome: Outcome, key: Key, habit: bool) -> str:
    states, times = _history(line, outcome)
    opening = f"{outcome.label}: {outcome.topic}"
    found = lags_of(states, times) if habit else [line.lag(key[0])[0]]
    if not found:
        return f"{opening} runs apart from the states; write {_line(line, outcome, delay=0)}"
    return (
        f"{opening} came up to {max(found) / 1e6:.0f} ms after a state, so it could belong to "
        f"either step; {_choice(line, outcome, found, usual_gap(states))}"
    )


def _choice(line: Timeline, outcome: Outcome, found: list[int], interval: int) -> str:
    entry = _line(line, outcome, delay=delay_for(found, interval))
    return f"if it reports on that state, write {entry}, or else a delay of 0"


def order_advice(outcome: Outcome) -> str:
    return (
        f"{outcome.label}: {outcome.topic} may be reporting on the state before the last action; "
        "if it follows its state, write `step: {outcome: after_state}`, or else before_state"
    )


def straddle_advice(line: Timeline, reward: Outcome) -> str:
    """The delay puts a step's end half way between two of the timer's messages."""
    turns = (
        cmath.exp(2j * cmath.pi * (t % line.period) / line.period) for t, _ in reward.keys[-NEARBY:]
    )
    delay = (cmath.phase(sum(turns)) / (2 * cmath.pi) + 0.5) * line.period / 1e9
    return (
        f"reward: {reward.topic} comes now before the tick and now after it; "
        f"write {_line(line, reward, delay=round(delay, 3))}"
    )


def review(line: Timeline, key: Key, reporter: Reporter) -> None:
    """Point out what is placed by the rules, but perhaps not as the user means."""
    with suppress(NotYetError):
        for outcome in line.outcomes:
            if text := _steady_lag(line, outcome, key) or _missing_release(line, outcome, key):
                reporter.advise(outcome.label, text)
        if line.reward and _straddles(line, line.reward, key):
            reporter.advise("reward", straddle_advice(line, line.reward))
        for sensor in line.sensors if line.config.trigger else ():
            if text := _trailing(line, sensor, key):
                reporter.advise(sensor.label, text)


def _trailing(line: Timeline, sensor: Series, key: Key) -> str | None:
    found = [line.lag(time) for time, _ in line.nearby(sensor, key)]
    if len(found) < _ENOUGH or not all(
        0 < lag <= min(line.burst, lead // 3) for lag, lead in found
    ):
        return None
    return (
        f"{sensor.label}: {sensor.topic} comes just after each state, and so a step late; "
        "if they belong together, make it the `trigger`"
    )


def _steady_lag(line: Timeline, outcome: Outcome, key: Key) -> str | None:
    """A topic that always comes the same time after a state may well be reporting on it."""
    if outcome.delay is not None or line.lockstep or len(outcome.keys) < _ENOUGH:
        return None
    if line.config.trigger and outcome not in line.events.values():  # or its steps are dropped
        return None
    interval = line.interval(line.states, key) or 0
    if line.is_fast(interval) and not line.keeps_pace(outcome, key, interval):
        return None
    lags = [(time, line.lag(time)[0]) for time, _ in outcome.keys[-NEARBY:] if time <= key[0]]
    found = [lag for _, lag in lags if lag < LAST]
    if len(found) < _ENOUGH or max(found) - min(found) > interval // 2:
        return None
    if 4 * sum(_is_apart(line, time, lag) for time, lag in lags) < len(lags):
        return None
    return (
        f"{outcome.label}: {outcome.topic} always comes {min(found) / 1e6:.0f} to "
        f"{max(found) / 1e6:.0f} ms after a state, and counts in the step in progress; "
        f"{_choice(line, outcome, found, interval)}"
    )


def _is_apart(line: Timeline, time: int, lag: int) -> bool:
    """Whether a message counts in another step than the state before it."""
    if line.config.trigger:
        return line.is_stray(time)
    if line.config.step.by:
        return bool(line.commands.between((time - lag, 0), (time, 0)))
    return (time - 1) % line.period < lag > line.burst


def _missing_release(line: Timeline, flag: Outcome, key: Key) -> str | None:
    """Without `hold`, a first press counts for 5 s, and a yes that follows a no until the next."""
    if flag not in line.events.values() or line.config.hold_of(flag.spec) is not None:
        return None
    said = flag.newest(key, 3)[::-1]
    values = [each.payload for each in said]
    if len(said) < 2 or key[0] - said[-1].time > 3 * SECOND:
        return None
    seconds = (said[-1].time - said[-2].time) / 1e9
    if values == [True, False] and seconds > PATIENCE / SECOND:
        return (
            f"{flag.label}: {flag.topic} publishes on change, so its first press, of "
            f"{seconds:.1f} s, is flagged too briefly; write {_line(line, flag, hold=float('inf'))}"
        )
    if values == [False, True, True] and seconds > 2:
        return (
            f"{flag.label}: {flag.topic} said yes twice in {seconds:.1f} s, and counts as set in "
            f"between; if each is a single event, write {_line(line, flag, hold=0)}"
        )
    return None


def _straddles(line: Timeline, reward: Outcome, key: Key) -> bool:
    """Whether a timer jitters around the ticks by more than they can move."""
    if line.config.trigger or line.config.step.by or reward.delay is not None:
        return False
    keys = line.nearby(reward, key)
    ticks = [len({(time - late) // line.period for time, _ in keys}) for late in (0, line.burst)]
    return line.keeps_pace(reward, key, line.period) and max(ticks) < len(keys) - 1
