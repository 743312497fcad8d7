"""Whether a flag is set between its messages."""

from itertools import pairwise

from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.items import LAST, SECOND, nanoseconds
from replay_buffer_ros.steps.series import HISTORY, Outcome
from replay_buffer_ros.steps.timeline import NEARBY, PATIENCE, Timeline

_CONTACT_GAP = SECOND // 2  # between the messages of a sensor that publishes only during contact


def is_periodic(flag: Outcome, key: Key, repeats: int = 4) -> bool:
    """Whether it repeats itself, as a topic that publishes on change does not."""
    said = [(each.payload, each.senders) for each in flag.newest(key, NEARBY)]
    return sum(a == b for a, b in pairwise(said)) >= repeats and has_said_no(flag, key)


def has_said_no(flag: Outcome, key: Key) -> bool:
    return any(each.payload is False for n in (2, HISTORY) for each in flag.newest(key, n))


def check_alive(line: Timeline, flag: Outcome, key: Key) -> None:
    """Silence is not a "no" from a topic that has been publishing steadily."""
    if line.config.hold_of(flag.spec) is not None or not is_periodic(flag, key):
        return
    interval, is_event = line.interval(flag, key) or LAST, flag in line.events.values()
    if interval > (1.1 * SECOND if is_event else 1.5 * line.period) or not line.is_steady(
        flag, key
    ):
        return
    since = max(flag.newest(key)[0].time, line.opening(key)[0])  # it may pause between episodes
    due = since + 8 * interval // 5
    if not line.next(flag, key, due) and line.bounded(key, due)[0] == due:
        remedy = "; if its last value stands until the next, add `hold: .inf` to it" * is_event
        detail = f"{flag.label}: {flag.topic} came at {1e9 / interval:.3g} Hz and fell silent"
        raise UnusableError(detail + remedy, "silent flag")


def holds(line: Timeline, flag: Outcome, key: Key) -> bool:
    """Whether the last message up to a key said yes, and still stands."""
    last = next(iter(flag.newest(key)), None)
    if last is None or last.payload is not True:
        return False
    if (hold := line.config.hold_of(flag.spec)) is not None:
        return key[0] - last.time < nanoseconds(hold)
    if has_said_no(flag, key):
        return True  # it will announce the release
    first = len(flag.newest(key, 2)) == 1
    following = line.next(flag, key, last.time + (PATIENCE if first else _CONTACT_GAP))
    return following is not None and (
        not following.payload or _is_one_contact(line, flag, last, following)
    )


def _is_one_contact(line: Timeline, flag: Outcome, last: Message, following: Message) -> bool:
    """Three yeses at a short, steady interval, unless they come in the bursts of states."""
    gap, reach = following.time - last.time, line.reach(line.states, following.key)
    if gap > _CONTACT_GAP or flag.delay or line.lockstep:
        return False
    after = line.next(flag, following.key, following.time + 2 * gap)
    gaps = [after.time - following.time] if after else []
    gaps += [last.time - each.time for each in flag.newest(last.key, 2)[1:]]
    lags = [line.lag(each.time - reach)[1] - reach for each in (last, following)]
    in_bursts = abs(lags[0]) <= reach and abs(lags[0] - lags[1]) <= reach // 2
    # Only an environment has bursts. Beside a free sensor, a timer may just seem to be in them.
    interval, reward = line.interval(line.states, last.key) or LAST, line.reward
    rated = reward and 0.7 < (line.interval(reward, last.key) or 0) / max(interval, 1) < 1.5
    in_bursts &= bool(rated or (line.config.trigger and not line.is_fast(interval)))
    return not in_bursts and any(abs(each - gap) < 0.15 * gap for each in gaps)
