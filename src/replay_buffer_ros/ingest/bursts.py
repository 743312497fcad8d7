"""Decide whether a reward or flag that came just after a state belongs to that state.

An environment publishes next state, reward and flags in a burst, in any order, and a quick
policy may answer in the middle of it. Three kinds of evidence are used, strongest first:

1. Cause: what precedes the answer to a state cannot result from that answer.
2. Count: a topic that has one message for each state has one for this state.
3. Time, and the order that the topic has kept so far.
"""

from dataclasses import dataclass

from replay_buffer_ros.ingest.messages import Key, Message
from replay_buffer_ros.ingest.tracks import OutcomeTrack

_SETTLED_STEPS = 10
_LONGEST_BURST = 8


@dataclass(slots=True)
class Burst:
    state: Key
    following: Key  # the next state, or as far as messages have arrived
    answer: Key | None  # the first action between the two
    blind: bool  # messages were lost in this step
    period: int | None  # None in lockstep, where times say little
    spread: int  # how long a burst may last
    order: str  # the config's `step.outcome`
    thinned: bool  # the state topic is faster than the steps
    opening: bool  # no step ends here
    aligned: bool  # this state is known to be a reset, which has no outcome
    # Where the reward was found, once it has been cut:
    own_reward: Key | None = None
    next_reward: Key | None = None
    reward_led: bool = False

    def cut(self, track: OutcomeTrack, is_reward: bool = False) -> list[Message]:
        """Take the track's messages that belong to this state or came before it."""
        taken = track.take(self.state)
        leading = len(taken)
        after = track.peek(self.following) if self.order != "before_state" else []
        if after and not self._streams(track, len(after)):
            while after and self._belongs(track, after, len(taken)):
                taken.append(track.pending.popleft())
                del after[0]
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

    def _streams(self, track: OutcomeTrack, count: int) -> bool:
        """Whether the topic runs by itself, faster than the states. Then only time counts."""
        if self.thinned:
            return count > 2
        if self.period is None:
            return count > _LONGEST_BURST
        gaps = track.gaps()
        usual = gaps[-2 if len(gaps) > 2 * _LONGEST_BURST - 1 else -1] if gaps else self.period
        return len(gaps) > _LONGEST_BURST and usual < 0.6 * self.period

    def _belongs(self, track: OutcomeTrack, after: list[Message], taken: int) -> bool:
        message, lockstep = after[0], self.period is None
        if self.order == "after_state":
            return True
        if self.blind:  # the count is off, so trust only the order
            return track.trailing and not taken
        lag, lead = message.time - self.state[0], self.following[0] - message.time
        nearer, prompt = lag <= lead, lag <= self.spread
        if self.thinned:
            return nearer
        answered = self.answer is not None and self.answer < message.key
        if self.opening and answered:
            if self.aligned or track.leading_steps:
                return False
            return track.trailing or (nearer and (lockstep or prompt))
        if track.dense and not taken and not self.opening:
            if len(after) > 1 or (lockstep and self.answer is not None and not answered):
                return True
            if track.trailing:
                return True
            if track.leading_steps >= _SETTLED_STEPS:  # more likely it was left out this time
                return nearer and (lockstep or prompt)
            at_once = self.period is not None and lag + lead < self.period // 2
            return nearer or prompt or at_once
        if not answered:
            return (self.answer is not None or nearer or not track.dense) if lockstep else prompt
        if track.dense or (self.next_reward is not None and self.next_reward < message.key):
            return False
        if self.own_reward is not None and message.key < self.own_reward:
            return True
        if not lockstep:
            return prompt
        if self.reward_led and self.next_reward is None:
            return True  # with no reward before it, the next state is a reset
        next_burst = self.next_reward or self.following
        return track.seen_before_answer or lag <= next_burst[0] - message.time
