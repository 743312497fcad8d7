"""How far another host's clock is from ours, judged by its quickest messages."""

from replay_buffer_ros.steps.items import LAST

_WINDOW_NS = 10_000_000_000
_WINDOW_MESSAGES = 20


class HostClock:
    """Takes the smallest recent delay as the offset.

    That includes the network's latency, which is harmless: an answer comes at least that much
    later than what it answers. An offset within `tolerance` is taken to be latency alone.
    """

    def __init__(self, tolerance: int) -> None:
        self._tolerance = tolerance
        self.reset()

    def reset(self) -> None:
        self.offset = 0  # our clock minus the host's
        self.messages = 0
        # Two windows, so that drift is followed and one congested window changes nothing.
        self._earlier = self._current = LAST
        self._window_start = (0, 0)  # the time, and the number of messages

    @property
    def is_proven(self) -> bool:
        return self.messages >= _WINDOW_MESSAGES

    def observe(self, sent: int, arrived: int) -> None:
        since, counted = self._window_start
        if not self.messages or (
            arrived - since > _WINDOW_NS and self.messages - counted >= _WINDOW_MESSAGES
        ):
            self._earlier, self._current = self._current, LAST
            self._window_start = (arrived, self.messages)
        self.messages += 1
        self._current = min(self._current, arrived - sent)
        smallest = min(self._earlier, self._current)
        self.offset = 0 if abs(smallest) <= self._tolerance else smallest
