"""Count what a recording kept and dropped, and say so without flooding the log."""

import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

_REPEAT_S = 10
_RECENT_STEPS = 100


class Tally:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self.steps = 0
        self.episodes = 0
        self.repeated = 0  # steps in which some observation had no new message
        self.dropped: Counter[str] = Counter()
        self.problems: dict[str, str] = {}  # the latest detail of each reason
        self.last_problem: str | None = None  # since the last stored step
        self._warn = warn
        self._warned_at: dict[str, float] = {}
        self._step_times: deque[float] = deque(maxlen=_RECENT_STEPS)

    def count_step(self, new_episode: bool, repeated: bool) -> None:
        self.steps += 1
        self.episodes += new_episode
        self.repeated += repeated
        self.last_problem = None
        self._step_times.append(time.monotonic())

    def count_drop(self, reason: str, detail: str, steps: int) -> None:
        if steps:
            self.dropped[reason] += steps
        self.problems[reason] = self.last_problem = detail
        now = time.monotonic()
        routine = reason == "paused" or (reason == "no observation" and not steps)
        if not routine and now - self._warned_at.get(reason, -_REPEAT_S) >= _REPEAT_S:
            self._warned_at[reason] = now
            count = f"; step dropped ({self.dropped[reason]} so far)" if steps else ""
            self._warn(f"{detail}{count}")

    def steps_per_second(self) -> float:
        now = time.monotonic()
        recent = [each for each in self._step_times if now - each < 5]
        return (len(recent) - 1) / (now - recent[0]) if len(recent) > 1 else 0.0

    def to_json(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "repeated_share": self.repeated / max(self.steps, 1),
            "dropped": dict(self.dropped),
        }
