"""Steps on a fixed grid, whose ticks are multiples of the period."""

from replay_buffer_ros.ingest.messages import LAST, Key, Message
from replay_buffer_ros.ingest.steps import StepBuilder
from replay_buffer_ros.ingest.tracks import ReadingTrack, Track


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

    def _edge_of_burst(self, tick: int) -> int | None:
        """Where to cut so that the tick does not part an observation from its reward and flags."""
        for track in self._builder.readings:
            near = [time for time in track.times if abs(time - tick) <= self._spread]
            if len(near) == 1 and not self._is_fast(track):
                return near[0] + self._spread if near[0] <= tick else near[0] - self._spread
        return None

    def _close(self, tick: int) -> None:
        builder, key = self._builder, (tick, LAST)
        flag = self._end_flag(key) if builder.start else None
        if flag is None:
            edge = self._edge_of_burst(tick) if any(t.pending for t in builder.outcomes) else None
            cuts = {
                track: track.take(key if edge is None or self._is_fast(track) else (edge, LAST))
                for track in builder.outcomes
            }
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
