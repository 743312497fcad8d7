"""A step as the values that are stored, and what is known of its columns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from replay_buffer_ros.errors import InvalidInputError, UnusableError
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.steps.pair import Step
from replay_buffer_ros.steps.timeline import Timeline
from replay_buffer_ros.store import DEPTH_UNITS, Array, Frame

#: For each column, each part's type, shape and meaning.
type Found = dict[str, list[dict[str, Any]]]
type Extractors = Mapping[str, Sequence[Extractor]]
_LARGEST_REWARD = float(np.finfo(np.float32).max)


class Row(NamedTuple):
    observation: Mapping[str, Array | Frame]
    start_ns: int
    action: Array
    proposal: Array | None
    reward: float | None
    next_observation: Mapping[str, Array | Frame]
    end_ns: int
    terminated: bool
    truncated: bool
    events: list[str]
    labels: Mapping[str, Any]
    success: bool | None = None


def row_of(step: Step) -> Row:
    """Raises UnusableError if the step cannot be stored."""
    assert step.action is not None
    if step.reward is not None and not abs(step.reward) <= _LARGEST_REWARD:
        raise UnusableError(f"reward holds {step.reward}, which float32 cannot store")
    start, end = step.start, step.end
    return Row(
        start.finished(), start.at.time, step.action, step.proposal, step.reward, end.finished(),
        end.at.time, "terminated" in step.ends, "truncated" in step.ends, sorted(step.events),
        step.labels, step.success,
    )  # fmt: skip


def extractors_of(line: Timeline) -> Extractors:
    columns: dict[str, Any] = {f"observation/{name}": s for name, s in line.observation.items()}
    columns |= {"action": line.action, "extra/proposed_action": line.proposal}
    return {name: [each.extract for each in parts] for name, parts in columns.items()}


def describe(extractors: Extractors) -> Found:
    """Once they have read a step."""
    return {
        column: [
            {"dtype": str(each.dtype), "shape": list(each.shape or ()), **each.meaning.to_json()}
            | ({"store": each.keeping.store} if each.keeping and each.keeping.store else {})
            for each in parts
        ]
        for column, parts in extractors.items()
        if not column.startswith("extra/")
    }


def hold_to(found: Found, extractors: Extractors) -> None:
    """Give extractors the shapes, types and meanings of the steps that there already are."""
    for column, parts in found.items():
        for extractor, stored in zip(extractors[column], parts, strict=True):
            signal = extractor.signal
            part: dict[str, Any] = {"store": "raw"} | stored
            for key in ("dtype", "shape", "frame", "store"):
                if part.get(key) and getattr(signal, key, None) not in (None, "any", part[key]):
                    raise InvalidInputError(
                        f"{extractor.label} has {key} {part[key]} in the buffer, "
                        f"but {getattr(signal, key)} in the config"
                    )
            if extractor.keeping:
                extractor.keeping.store = part["store"]
            extractor.shape, extractor.dtype = tuple(part["shape"]), np.dtype(part["dtype"])
            if (
                "unit" not in part and not signal.dtype
            ):  # 0.2.0 kept depth in the type that was sent
                extractor.meaning.unit = DEPTH_UNITS.get(part["dtype"])
            for key in vars(extractor.meaning):
                if part.get(key) is not None:
                    setattr(extractor.meaning, key, part[key])
