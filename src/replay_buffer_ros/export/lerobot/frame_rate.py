"""The one frame rate from which LeRobot derives every timestamp."""

import logging
from collections.abc import Sequence

import numpy as np

from replay_buffer_ros.checks import check_number
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.source import Source

_FALLBACK_FPS = 10
_PLAUSIBLE_FPS = (0.01, 1000)
_MEASURED_STEPS = 10_000
_log = logging.getLogger(__name__)


def frame_rate(sources: Sequence[Source], given: float | None) -> float:
    """The given rate, else the configured one, else the one that the stamps show."""
    if given is not None:
        return _tidy(check_number("fps", given, 1e-6))
    rates = {_configured(source) or _measured(source) for source in sources}
    if len(known := sorted(rate for rate in rates if rate)) > 1:
        raise InvalidInputError(
            f"the buffers step at {' and '.join(map(str, known))} Hz, but a LeRobot dataset has "
            "one rate; export them apart, or pass --fps"
        )
    if not known:
        _log.warning("the stamps show no step rate, so fps is %d; set it with --fps", _FALLBACK_FPS)
    return known[0] if known else _FALLBACK_FPS


def _configured(source: Source) -> float | None:
    rate = source.view.schema.definitions.get("rate")
    return _tidy(rate) if isinstance(rate, int | float) and rate > 0 else None


def _measured(source: Source) -> float | None:
    rows, read = source.clips.members(0, _MEASURED_STEPS), source.view.read
    period_ns = float(np.median(read("stamp_ns", rows) - read("stamp_ns", rows - 1)))
    slowest, fastest = _PLAUSIBLE_FPS
    # Steps added in a loop carry the wall clock, which says nothing about the robot.
    if period_ns <= 0 or not slowest <= (rate := 1e9 / period_ns) <= fastest:
        return None
    return round(rate) if rate >= 5 else _tidy(float(f"{rate:.2g}"))


def _tidy(rate: float) -> float:
    return int(rate) if rate == int(rate) else rate
