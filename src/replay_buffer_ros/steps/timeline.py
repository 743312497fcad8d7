"""Every configured topic's messages by time. Reading them consumes nothing."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from itertools import pairwise

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.signals.reward import RewardReader
from replay_buffer_ros.steps.items import LAST, SECOND, nanoseconds
from replay_buffer_ros.steps.lags import SAME_PACE, is_stray
from replay_buffer_ros.steps.series import Outcome, Series, Values

NEARBY = 32  # messages of a topic that show its pace
PATIENCE = 5 * SECOND  # for a message that no pace predicts
NEVER: Key = (-LAST, 0)
EVER: Key = (LAST, LAST)


class NotYetError(Exception):
    """The answer depends on what comes until a time, unless a message on `topic` settles it."""

    def __init__(self, until: Key, topic: str | None = None) -> None:
        self.until, self.topic = until, topic


@dataclass(slots=True, eq=False)
class Boundary:
    """The instant between two steps. Messages up to `key` come before it."""

    key: Key
    cause: Message | None = None  # the state or command that makes it
    final: tuple[Key, int] | None = None  # the end that makes it, and that topic's delay
    slack: int = 0  # how much later the reward may be, without a trigger
    blank: bool = False  # nothing is observed here: the trigger is silent, or an operator called
    cuts: dict[Outcome, Key] = field(default_factory=dict)  # a cache

    @property
    def time(self) -> int:
        return self.key[0]


class Timeline:
    """Whatever looks ahead does so through `need`, so no answer depends on when it is asked for."""

    def __init__(self, config: Config) -> None:
        self.config, rules, human = config, config.episode, config.intervention
        self.period = config.step.period_ns or SECOND // 10
        self.lockstep = config.trigger is not None and config.step.rate is None
        self.burst = nanoseconds(config.step.burst)
        self.observation = {
            name: [
                Values(f"observation {name!r}", part, is_column=len(parts) == 1) for part in parts
            ]
            for name, parts in config.observation.items()
        }
        self.sensors = [part for parts in self.observation.values() for part in parts]
        #: The trigger, or else the first observation.
        self.states = self.observation[config.trigger][0] if config.trigger else self.sensors[0]
        self.action = [Values("action", part, self.period) for part in config.action]
        #: The part of the action that shows whether the robot is being commanded.
        self.commands = min(
            self.action, key=lambda part: (not part.topic, part.spec.when_silent != "drop")
        )
        self.proposal = [
            Values("proposal", part, self.period) for part in (human and human.proposal) or ()
        ]
        made = {key: Outcome(key, s, config.delay_of(s)) for key, s in config.outcomes().items()}
        self.outcomes = list(made.values())
        self.reward = made.pop("reward", None)
        self.ends = {n: made.pop(n) for n in ("terminated", "truncated") if n in made}
        self.events = {key.removeprefix("events."): each for key, each in made.items()}
        ending = {*rules.terminate_on, *rules.truncate_on} & self.events.keys()
        self.enders = [*self.ends.values(), *(self.events[name] for name in sorted(ending))]
        self.read_reward = RewardReader(config.reward)
        self.starter = Outcome("start_topic", rules.start_topic, 0) if rules.start_topic else None
        self.labels = Series("labels", "")  # each message holds all the labels from then on
        self.now = NEVER  # nothing more will come up to here
        self.barriers: list[Key] = []  # ends and restarts: nothing carries over one
        self.stands_at: Key | None = None  # an end that came before RobotEnv could command
        self.stops: list[Key] = []  # operators' calls that no step may span

    def need(self, until: Key, topic: str | None = None) -> None:
        if self.now < until:
            raise NotYetError(until, topic)

    def bounded(self, after: Key, time: int) -> Key:
        """How far to look from `after`: to that time, or to a stop before it."""
        return min([(time, LAST), *[stop for stop in self.stops if stop > after]])

    def next(self, series: Series, after: Key, time: int) -> Message | None:
        """The first message after a key, if it comes by that time."""
        until, message = self.bounded(after, time), series.after(after)
        if message is None:
            self.need(until, series.topic)
        return message if message and message.key <= until else None

    def floor(self, key: Key) -> Key:
        """The last barrier before a key."""
        index = bisect_left(self.barriers, key)
        return self.barriers[index - 1] if index else NEVER

    def opening(self, key: Key) -> Key:
        """The first state after that barrier, while it is recent. What is held must follow it."""
        floor, keys = self.floor(key), self.states.keys
        index = bisect_right(keys, floor)
        return keys[index] if 0 < index < len(keys) else floor

    def nearby(self, series: Series, key: Key, count: int = NEARBY) -> list[Key]:
        """The topic's last messages, or while it is new those of its first second."""
        keys = series.keys
        end = bisect_right(keys, key)
        if 0 < end <= NEARBY:
            until = self.bounded(key, keys[0][0] + max(SECOND, 4 * self.period))
            if len(keys) <= NEARBY:
                self.need(until, series.topic)
            end = max(end, min(bisect_right(keys, until), NEARBY + 1))
        return keys[max(end - count - 1, 0) : end]

    def gaps(self, series: Series, key: Key) -> list[int]:
        if (keys := self.nearby(series, key)) and keys[-1] not in series.gaps:
            series.gaps[keys[-1]] = sorted([b[0] - a[0] for a, b in pairwise(keys)])
        return series.gaps[keys[-1]] if keys else []

    def interval(self, series: Series, key: Key) -> int | None:
        """The usual time between messages. A high quantile, so that bursts do not shorten it."""
        gaps = self.gaps(series, key)
        if len(gaps) < 3:
            return None
        if gaps[len(gaps) * 3 // 5] == 0:  # the clock is coarser than the topic
            return sum(gaps) // len(gaps)
        return gaps[3 * (len(gaps) - 1) // 4]

    def is_steady(self, series: Series, key: Key) -> bool:
        gaps = self.gaps(series, key)
        return len(gaps) > 3 and gaps[len(gaps) * 3 // 4] < 1.5 * gaps[len(gaps) // 3]

    def keeps_pace(self, series: Series, key: Key, interval: int | None) -> bool:
        ratio = (self.interval(series, key) or 0) / (interval or LAST)
        return SAME_PACE < ratio < 2 - SAME_PACE

    def is_fast(self, interval: int | None) -> bool:
        """Whether several messages that far apart fall in a step."""
        return interval is not None and interval < SAME_PACE * self.period

    def reach(self, series: Series, key: Key) -> int:
        """How far the burst around one of the topic's messages may extend."""
        return min(self.burst, (self.interval(series, key) or LAST) // 3)

    def step_length(self, key: Key) -> int:
        """The period, or a slower trigger's interval."""
        return max(self.period, self.interval(self.states, key) or 0)

    def silence(self, key: Key) -> int:
        """How long the trigger may be silent before that is a gap."""
        age, usual = self.states.spec.max_age, self.interval(self.states, key) or SECOND
        return max(5 * self.period, 5 * usual // 2 if age is None else nanoseconds(age))

    def lag(self, time: int) -> tuple[int, int]:
        """How long after one state a time is, and how long before the next."""
        keys = self.states.keys
        index = bisect_right(keys, (time, LAST))
        lag = time - keys[index - 1][0] if index else LAST
        return lag, keys[index][0] - time if index < len(keys) else LAST

    def is_stray(self, time: int, least_gap: int = 0) -> bool:
        return is_stray(*self.lag(time), self.burst, least_gap)
