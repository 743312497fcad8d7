"""Decide whether a reward or flag that came just after a state belongs to that state.

An environment publishes next state, reward and flags in a burst, in any order, and a quick
policy may answer in the middle of it. There are four kinds of evidence:

- Time: a burst is short. In lockstep the next one follows at once, so time says little there.
- Cause: what precedes the answer to a state cannot result from that answer.
- Count: a topic that has one message for each state has one for this state.
- Habit: a topic tends to keep its place in the burst.
"""

from dataclasses import dataclass

from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.items import LAST
from replay_buffer_ros.steps.tracks import OutcomeTrack

SETTLED_STEPS = 10
_LONGEST_BURST = 8


@dataclass(slots=True)
class Burst:
    state: Key
    following: Key  # the next state, or as far as messages have arrived
    answer: Key | None  # the first action between the two
    blind: bool  # messages were lost in this step
    period: int | None  # None in lockstep
    spread: int  # how long a burst may last
    order: str  # the config's `step.outcome`
    thinned: bool  # the state topic is faster than the steps
    opening: bool  # no step ends here
    aligned: bool  # this state is known to be a reset, which has no outcome
    overtaken: bool  # it is final, and the reset state came before its flags did
    # Where the reward was found, once it has been cut:
    own_reward: Key | None = None
    next_reward: Key | None = None
    reward_led: bool = False

    def cut(self, track: OutcomeTrack, is_reward: bool = False) -> list[Message]:
        """Take the track's messages that belong to this state or came before it."""
        taken = track.take(self.state)
        leading = len(taken)
        after = track.peek(self.following) if self.order != "before_state" else []
        if self.thinned:
            taken += self._after_thinned(track, after, leading)
        elif after and not self._streams(track, len(after)):
            while after and self._belongs(track, after, len(taken)):
                taken.append(track.pending.popleft())
                del after[0]
        if self.overtaken and not taken and not is_reward:
            taken += _take_one(track, self.state[0] + self.spread)
        if is_reward:
            self.reward_led = leading > 0
            self.own_reward = taken[-1].key if len(taken) > leading else None
            self.next_reward = after[0].key if after else None
        if not self.opening and not self.blind:
            track.steps_with_message = track.steps_with_message + 1 if taken else 0
            track.ever_silent |= not taken and bool(track.times)
            if len(taken) > leading and self.answer is not None:
                track.seen_before_answer |= taken[leading].key < self.answer
            if taken:
                track.trailing = not leading
                track.leading_steps = track.leading_steps + 1 if leading else 0
        return taken

    def _after_thinned(
        self, track: OutcomeTrack, after: list[Message], taken: int
    ) -> list[Message]:
        time, period = self.state[0], self.period or 0
        if track.dense and track.keeps_pace(period):  # one for each step, give or take jitter
            reach = self.spread if self.opening or taken else period // 2
            return [] if taken and not self.opening else _take_one(track, time + reach)
        if not 0 < len(after) <= 2:  # more would be a stream, where only time counts
            return []
        lag, lead = after[0].time - time, self.following[0] - after[0].time
        # On a coarse clock both are 0, and only cause is left.
        nearer = lag < lead if lag + lead else not self._answered(after[0])
        return [track.pending.popleft()] if nearer or self.order == "after_state" else []

    def _streams(self, track: OutcomeTrack, count: int) -> bool:
        """Whether the topic runs by itself, faster than the states. Then only time counts."""
        if self.period is None:
            return count > _LONGEST_BURST
        gaps = track.gaps()
        usual = gaps[-2 if len(gaps) > 2 * _LONGEST_BURST - 1 else -1] if gaps else self.period
        return len(gaps) > _LONGEST_BURST and usual < 0.6 * self.period

    def _answered(self, message: Message) -> bool:
        return self.answer is not None and self.answer < message.key

    def _belongs(self, track: OutcomeTrack, after: list[Message], taken: int) -> bool:
        message = after[0]
        lag, lead = message.time - self.state[0], self.following[0] - message.time
        # The next burst has begun if its reward came before this message.
        in_next_burst = self.next_reward is not None and self.next_reward < message.key
        adjacent = lag <= self.spread and lead > max(4 * lag, 2 * self.spread)
        if self.order == "after_state" or (self.period and adjacent and not in_next_burst):
            return True
        if self.period and lag <= min(lead, self.period // 2) and self._ends_here(track, message):
            return True
        if self.blind:  # the count is off
            return track.trailing and not taken
        if self.opening and self._answered(message):
            if self.aligned or track.leading_steps:
                return False
            return track.trailing or (self.period is None and lag <= lead)
        if track.dense and not taken and not self.opening:
            return self._fills_the_count(track, after, lag, lead)
        if not self._answered(message):
            caused_earlier = self.answer is not None
            if self.period is None:
                return caused_earlier or lag <= lead or not track.dense
            return lag <= self.spread or (caused_earlier and track.dense and lag <= lead)
        return not (track.dense or in_next_burst) and self._is_own_flag(track, message, lag)

    def _ends_here(self, track: OutcomeTrack, message: Message) -> bool:
        """An end goes to the nearer state: early is harmless, but the next one may be a reset."""
        with_reward = self.next_reward and self.next_reward[0] <= message.time + self.spread
        return not (self.opening or with_reward) and track.ends_episode(message)

    def _fills_the_count(
        self, track: OutcomeTrack, after: list[Message], lag: int, lead: int
    ) -> bool:
        """This state has had no message yet: is it this one, or was its own left out?"""
        nearer, prompt = lag <= lead, lag <= self.spread
        caused_earlier = self.answer is not None and not self._answered(after[0])
        if len(after) > 1 or track.trailing or (caused_earlier and (nearer or not self.period)):
            return True
        if track.leading_steps >= SETTLED_STEPS:
            return nearer and (prompt or not self.period)
        reset_at_once = self.period is not None and lag + lead < self.period // 2
        return nearer or prompt or reset_at_once

    def _is_own_flag(self, track: OutcomeTrack, message: Message, lag: int) -> bool:
        """For a flag that is not published at every step, and came after the answer."""
        if self.own_reward is not None and message.key < self.own_reward:
            return True
        if self.period:
            return lag <= self.spread
        if self.reward_led and self.next_reward is None:
            return True  # with no reward before it, the next state is a reset
        next_burst = self.next_reward or self.following
        return track.seen_before_answer or lag <= next_burst[0] - message.time


def _take_one(track: OutcomeTrack, until: int) -> list[Message]:
    return [track.pending.popleft()] if track.peek((until, LAST)) else []
