"""Steps that end at the messages of one observation, thinned to the step rate."""

from collections import deque

from replay_buffer_ros.config.models import Stepping
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.builder import StepBuilder
from replay_buffer_ros.steps.bursts import SETTLED_STEPS, Burst
from replay_buffer_ros.steps.items import LAST, nanoseconds
from replay_buffer_ros.steps.tracks import OutcomeTrack, ReadingTrack

_FAST = 0.85  # of the period: a topic with a shorter interval is thinned
_GAP_PERIODS = 5
_RATES_KNOWN_AFTER = 4  # periods
_MAX_STATES = 256
_LOCKSTEP_PATIENCE_NS = 5_000_000_000
_MAX_PENDING = 100_000


class Trigger:
    def __init__(
        self, builder: StepBuilder, track: ReadingTrack, step: Stepping, spread: int
    ) -> None:
        self.aligned = False  # whether the next episode's first state is known to be a reset
        self._builder = builder
        self._track = track
        track.makes_steps = True
        self._period = step.period_ns
        self._spread = spread
        self._order = step.outcome
        self._wait = (
            3 * self._period // 2 if self._period else max(nanoseconds(step.lateness), spread)
        )
        self._states: deque[Message] = deque()
        self._due = 0
        self._last_state = 0
        self._first_state: int | None = None
        self._timed_out = False

    def saw(self, message: Message) -> None:
        if message.topic == self._track.topic:
            self._states.append(message)
            self._first_state = self._first_state or message.time
            if len(self._states) > _MAX_STATES and self._states[-_MAX_STATES].time == message.time:
                self._take(self._states.popleft(), self._states[0].key)  # the clock stands still

    def advance(self, time: int) -> None:
        self._take_complete(time)
        if not self._states:
            self._wait_for_state(time)

    def _take_complete(self, time: int) -> None:
        states = self._states
        while states and (len(states) > 1 or self._complete(states[0], time)):
            if period := self._period:  # pairing looks this far ahead
                rates_known = (self._first_state or 0) + _RATES_KNOWN_AFTER * period
                if time <= max(states[0].time + period // 2, rates_known):
                    return
            state = states.popleft()
            self._take(state, states[0].key if states else (time, -1))

    def finish(self, last_message: int) -> None:
        self._take_complete(
            last_message
            + max(_RATES_KNOWN_AFTER * (self._period or 0), self._wait, _LOCKSTEP_PATIENCE_NS)
            + 1
        )
        self.aligned, self._timed_out, self._first_state = False, False, None

    def _complete(self, state: Message, time: int) -> bool:
        """Whether the newest state has waited long enough for the rest of its burst."""
        if self._order == "before_state" and self._period is None:
            return time > state.time
        if time <= state.time + self._wait:
            return False
        if self._period or self._builder.start is None or time > state.time + _LOCKSTEP_PATIENCE_NS:
            return True
        expected = (t for t in self._builder.outcomes if t.times or t is self._builder.reward)
        return all(track.pending or not track.dense for track in expected)

    def _longest_step(self) -> int:
        if self._period is None:
            return self._track.max_age()
        return max(_GAP_PERIODS * self._period, self._track.max_age())

    def _wait_for_state(self, time: int) -> None:
        builder = self._builder
        if builder.start is not None:
            for reading in builder.readings:  # frames would pile up while a simulator is paused
                reading.pass_time((time, -1))
            silence = time - self._last_state
            flooded = any(len(track.pending) > _MAX_PENDING for track in builder.tracks)
            if flooded or (silence > self._wait and silence > self._longest_step()):
                self._gap(silence, steps=0)  # counted if the states resume
        if builder.start is None:
            builder.idle_until(time - self._wait)

    def _gap(self, silence: int, steps: int) -> None:
        detail = f"{self._track.label}: {self._track.topic} was silent for {silence / 1e9:.2f} s"
        self._builder.sink.drop("gap", detail, steps)
        self._builder.start, self.aligned, self._timed_out = None, False, not steps

    def _take(self, state: Message, following: Key) -> None:
        builder, period = self._builder, self._period
        silence, self._last_state = state.time - self._last_state, state.time
        too_long = silence > (period or 0) and silence > self._longest_step()
        if self._timed_out or (builder.start and too_long):
            self._gap(silence, steps=max(round(silence / (period or silence)), 1))
        answer = min(
            (m.key for t in builder.action for m in t.peek(following) if m.key > state.key),
            default=None,
        )
        interval = self._track.interval() if period else None
        thinned = bool(period and interval is not None and interval < _FAST * period)
        if thinned and not self._is_boundary(state, following, answer is not None, interval or 0):
            self._track.pass_time(state.key)
            return
        if not thinned and self._track.blind(state.time - silence + 1, state.time - 1):
            builder.sink.drop("lost message", f"{self._track.topic} lost messages")
            builder.start, builder.after_reset, self.aligned = None, False, False
        start = builder.start
        if start is None:  # an older flag, such as a latched one, ends nothing
            builder.idle_until(state.time - self._spread - 1)
        since = start.time if start else state.time
        blind = any(
            track.blind(since, state.time) for track in (*builder.action, *builder.outcomes)
        )
        # A state that no action led to is a reset, even if nothing announced it.
        opening = start is None or not all(
            track.when_silent != "drop" or (track.pending and track.pending[0].key < state.key)
            for track in builder.action
        )
        burst = Burst(
            state.key, following, answer, blind, period, self._spread, self._order, thinned,
            opening, self.aligned or builder.after_reset,
            overtaken=not (thinned or opening) and self._reset_overtook_flags(state, following),
        )  # fmt: skip
        cuts: dict[OutcomeTrack, list[Message]] = {
            track: burst.cut(track, track is builder.reward) for track in builder.outcomes
        }
        if builder.reward is not None and start is not None:
            self._check_reward_timing(builder.reward, cuts[builder.reward], start.time, state.time)
            on_both_sides = burst.reward_led and burst.own_reward is not None
            if on_both_sides and period and builder.reward.runs_on_a_timer(period):
                builder.reward.expect_one()
        builder.close(
            state.time, state.key, cuts,
            lambda track: state.key if track.topic == state.topic else (state.time, LAST),
            answered=answer is not None or thinned,
        )  # fmt: skip
        self.aligned = False
        if period:
            on_time = start is not None and abs(state.time - self._due) < period // 2
            self._due = (self._due if on_time else state.time) + period

    def _reset_overtook_flags(self, state: Message, following: Key) -> bool:
        """A node that watches the state is slower than an environment that resets at once."""
        if self._period is None or following[0] - state.time > self._spread:
            return False
        window = (state.time + self._spread, LAST)
        ends = self._builder.ends.values()
        return any(m.key > following and t.says_yes(m) for t in ends for m in t.peek(window))

    def _check_reward_timing(
        self, track: OutcomeTrack, rewards: list[Message], start: int, end: int
    ) -> None:
        early = len(rewards) == 1 and 2 * rewards[0].time < start + end
        if (
            self._period
            and self._order == "auto"
            and early
            and track.leading_steps == SETTLED_STEPS
        ):
            self._builder.sink.drop(
                "reward timing",
                f"{track.topic} comes {(rewards[0].time - start) / 1e6:.0f} ms after each state, "
                "so it is counted in the step that follows; if it rates that state, set "
                "step.outcome: after_state",
                0,
            )

    def _is_boundary(self, state: Message, following: Key, answered: bool, interval: int) -> bool:
        builder, period = self._builder, self._period or 0
        if builder.start is None:
            silent_is_fine = all(track.when_silent != "drop" for track in builder.action)
            return answered or silent_is_fine or state.time >= self._due + period
        halfway = ((state.time + following[0]) // 2 + 1, 0)
        if any(t.says_yes(m) for t in builder.ends.values() for m in t.peek(halfway)):
            return True
        elapsed = state.time - builder.start.time
        if builder.action[0].keeps_pace(period):
            # The policy runs at the step rate, so step on the states that it answered.
            if answered and elapsed >= period // 2:
                self._due = state.time
                return True
            return elapsed >= 3 * period // 2
        return elapsed > 0 and state.time >= self._due - interval // 2
