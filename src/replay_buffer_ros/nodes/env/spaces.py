"""The Gymnasium spaces of a config's signals, once their shapes and types are known."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from replay_buffer_ros.errors import needing_extra
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.fields import join
from replay_buffer_ros.steps.timeline import Timeline
from replay_buffer_ros.store import Array

with needing_extra("gymnasium"):
    from gymnasium import spaces


def box(low: Array, high: Array) -> spaces.Box:
    kind: Any = low.dtype
    return spaces.Box(low, high, dtype=kind)


def observation_space(line: Timeline) -> Any:
    boxes = {name: _joined([p.extract for p in parts]) for name, parts in line.observation.items()}
    return spaces.Dict(sorted(boxes.items()))


def _joined(parts: Sequence[Extractor]) -> spaces.Box:
    lows, highs = zip(*map(_limits, parts), strict=True)
    return box(join(lows), join(highs))


def _limits(part: Extractor) -> list[Array]:
    dtype, shape = part.dtype, part.shape
    assert dtype is not None
    assert shape is not None
    least, most = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    pairs = [
        (max(least, low), min(most, high)) for low, high in part.signal.bounds or [(least, most)]
    ]
    with np.errstate(over="ignore"):
        return [np.resize(side, shape) for side in np.array(pairs, dtype).T]
