"""Steps on a fixed grid, whose ticks are multiples of the period."""

from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.builder import StepBuilder
from replay_buffer_ros.steps.items import LAST
from replay_buffer_ros.steps.tracks import OutcomeTrack, ReadingTrack, Track


class Grid:
    def __init__(self, builder: StepBuilder, period: int, spread: int) -> None:
        self._builder = builder
        self._period = period
        self._spread = spread
        self._tick: int | None = None

    def saw(self, message: Message) -> None:
        if self._tick is None:
            self._tick = -(-message.time // self._period) * self._period

    def advance(self, time: int) -> None:
        while self._tick is not None and self._tick + 2 * self._spread < time:
            self._close(self._tick)
            self._tick += self._period

    def finish(self, last_message: int) -> None:
        # The step that holds an episode's end is whole even if its tick never came.
        ended = self._tick is not None and self._end_flag((LAST, LAST)) is not None
        self.advance(last_message + 2 * self._spread + (self._period if ended else 1))
        self._tick = None

    def _end_flag(self, key: Key) -> Message | None:
        flags = [
            message
            for track in self._builder.ends.values()
            if track.pending
            for message in track.peek(key)
            if track.says_yes(message)
        ]
        return min(flags, key=lambda message: message.key, default=None)

    def _is_fast(self, track: Track) -> bool:
        return (track.interval() or self._period) < 0.6 * self._period

    def _burst_near(self, tick: int, paced: bool = False) -> int | None:
        """The time of a slow observation that the tick could part from its reward and flags.

        `paced` leaves out those that do not come once a period.
        """
        for track in self._builder.readings:
            near = [time for time in track.times if abs(time - tick) <= self._spread]
            if len(near) == 1 and (
                track.keeps_pace(self._period) if paced else not self._is_fast(track)
            ):
                return near[0]
        return None

    def _awaits(self, burst: int) -> bool:
        """Whether this step's only reward is in that burst, which jitter has put after the tick."""
        reward = self._builder.reward
        if reward is None or self._builder.start is None:
            return False
        match reward.peek((burst + self._spread, LAST)):
            case [only] if only.time > burst - self._spread:
                return reward.runs_on_a_timer(self._period)
        return False

    def _cut(self, track: OutcomeTrack, tick: int, burst: int | None) -> Key:
        """Where a reward's or flag's messages stop belonging to the step that ends at `tick`."""
        reward = self._builder.reward
        if burst is not None and track is reward and reward.runs_on_a_timer(self._period):
            burst = self._burst_near(tick, paced=True)  # at another pace, they meet by chance
        if burst is not None and not self._is_fast(track):
            return burst + (self._spread if burst <= tick else -self._spread), LAST
        if reward is not None and track is reward and self._builder.start:
            # Jitter around the tick must not give one step two rewards, and the next none.
            heard = reward.peek((tick + self._spread, LAST))
            at_tick = len(heard) in (1, 2) and heard[-1].time >= tick - self._spread
            if at_tick and heard[0].time > tick and self._burst_near(heard[0].time, paced=True):
                return tick, LAST  # it rates a state that the next step ends on
            if at_tick and reward.runs_on_a_timer(self._period):
                return heard[0].key
        return tick, LAST

    def _close(self, tick: int) -> None:
        builder = self._builder
        burst = self._burst_near(tick) if any(t.pending for t in builder.outcomes) else None
        paced = None if burst is None else self._burst_near(tick, paced=True)
        if paced is not None and paced > tick and self._awaits(paced):
            tick = burst = paced
        key = (tick, LAST)
        flag = self._end_flag(key) if builder.start else None
        if flag is None:
            cuts = {track: track.take(self._cut(track, tick, burst)) for track in builder.outcomes}
            builder.close(tick, key, cuts, lambda _: key, answered=True)
            return
        # By the tick the robot may have been reset, so the episode ends where the flag is.
        burst_end = (flag.time + self._spread, LAST)

        def final(track: ReadingTrack) -> Key:
            near = [m for m in track.peek(burst_end) if m.time >= flag.time - self._spread]
            before = [m for m in near if m.key < flag.key]
            return near[0].key if near and not before else flag.key

        cuts = {track: track.take(burst_end) for track in builder.outcomes}
        last = max(final(track) for track in builder.readings)
        builder.close(max(flag.time, last[0]), last, cuts, final, answered=True)
        builder.forget(burst_end)
