"""Count what a recording kept and dropped, and say so without flooding the log."""

import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

_REPEAT_S = 10
_ADVICE_S = 60
_RECENT_STEPS = 100


class Tally:
    """The reporter of one recording or import."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self.steps = 0
        self.episodes = 0
        self.repeated = 0  # steps in which some observation had no new message
        self.unused_commands = 0  # published during stored steps, but the action of none
        self.late_steps = 0  # for which a policy took longer than the period
        self.dropped: Counter[str] = Counter()
        self.problems: dict[str, str] = {}  # the latest detail of each reason
        self.last_problem: str | None = None  # since the last stored step
        self._log = log
        self._advice: dict[str, tuple[str, float]] = {}  # by subject, with when it was given
        self._logged_at: dict[str, float] = {}
        self._step_times: deque[float] = deque(maxlen=_RECENT_STEPS)

    def count_step(self, new_episode: bool, repeated: bool) -> None:
        self.steps += 1
        self.episodes += new_episode
        self.repeated += repeated
        self.last_problem = None
        self._step_times.append(time.monotonic())

    def drop(self, reason: str, detail: str, steps: int = 1) -> None:
        self.dropped[reason] += steps
        self.wait(reason, detail)
        self._log_rarely(reason, f"{detail}; step dropped ({self.dropped[reason]} so far)")

    def warn(self, reason: str, detail: str) -> None:
        self.wait(reason, detail)
        self._log_rarely(reason, detail)

    def wait(self, reason: str, detail: str) -> None:
        self.problems[reason] = self.last_problem = detail

    def advise(self, subject: str, detail: str) -> None:
        is_new = self._advice.get(subject, ("", -_ADVICE_S))[1] <= time.monotonic() - _ADVICE_S
        self._advice[subject] = detail, time.monotonic()
        if is_new:
            self._log(detail)

    def advice(self, seconds: float = _ADVICE_S) -> list[str]:
        """What has been advised within so many seconds."""
        given = [*self._advice.values()]  # at once, since another thread may advise
        return [text for text, at in given if time.monotonic() - at < seconds]

    @property
    def routine(self) -> set[str]:
        """The reasons that caused neither a drop nor a warning."""
        return self.problems.keys() - self._logged_at.keys()

    def _log_rarely(self, reason: str, text: str) -> None:
        now = time.monotonic()
        if now - self._logged_at.get(reason, -_REPEAT_S) >= _REPEAT_S:
            self._logged_at[reason] = now
            self._log(text)

    def steps_per_second(self) -> float:
        now = time.monotonic()
        recent = [each for each in self._step_times if now - each < 5]
        return (len(recent) - 1) / (now - recent[0]) if len(recent) > 1 else 0.0

    def to_json(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "repeated_share": self.repeated / max(self.steps, 1),
            "unused_commands": max(self.unused_commands, 0),
            "dropped": dict(self.dropped),
        }
