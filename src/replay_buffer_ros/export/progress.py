"""The progress bar of every export."""

import sys
from typing import NoReturn

from tqdm import tqdm

_LOG_PERIOD_S = 5.0


def progress_bar(total: int, shown: bool) -> "tqdm[NoReturn]":
    """In a log, where every update stays, it appears only for long exports and moves seldom."""
    pause = 0.0 if sys.stderr.isatty() else _LOG_PERIOD_S
    return tqdm(
        total=total,
        unit=" transitions",
        unit_scale=True,
        leave=False,
        disable=not shown,
        delay=pause,
        mininterval=pause or 0.1,
    )
