"""Labels as the command line and the service give them."""

import json
import math
from collections.abc import Iterable
from typing import Any

from replay_buffer_ros.store.buffer import ReplayBuffer

_WORDS = {"true": True, "false": False, "": None}


def label_by_text(buffer: ReplayBuffer, episodes: str, pairs: Iterable[tuple[str, str]]) -> str:
    """`episodes` may be "last". Return what was done."""
    if episodes.strip() == "last":
        episodes = str(max(buffer.view().episodes - 1, 0))
    values = {name: _value(text) for name, text in pairs}
    buffer.label(episodes, **values)
    said = " ".join(f"{name}={json.dumps(value)}" for name, value in values.items())
    return f"the takes of episodes {episodes} now have {said}"


def _value(text: str) -> Any:
    """A number only if it reads back the same, so 007 and 1.10 stay text."""
    for kind in (int, float):
        try:
            if str(number := kind(text)) == text and math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            continue
    return _WORDS.get(text.lower(), text)
