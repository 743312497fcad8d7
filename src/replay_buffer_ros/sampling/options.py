"""A sampler's options. All are JSON values, so they can travel to the buffer node."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, Self

from replay_buffer_ros.checks import check_choice, check_count, check_number
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store import check_where

MAX_WINDOW = 100_000
_MAX_SIDE = 8192
_COUNTS = ("n_step", "frame_stack", "action_chunk", "sequence_length")
_FLAGS = ("prioritized", "episodes", "normalize", "relabel", "encoded")
_NAME_LISTS = ("rare_events", "columns", "images", "goal_events", "observations")


@dataclass(frozen=True)
class Options:
    """See docs/sampling.md for each option."""

    # Which transitions
    seed: int | None = None
    where: Mapping[str, Any] | Sequence[Mapping[str, Any]] = field(default_factory=dict)
    shares: Sequence[float | None] | None = None
    rare_fraction: float | None = None
    rare_events: Sequence[str] | None = None
    prioritized: bool = False
    alpha: float = 0.6
    beta: float = 0.4
    beta_batches: int | None = None
    # When
    min_size: int = 1
    updates_per_step: float | None = None
    # What of each
    observations: Sequence[str] | None = None
    columns: Sequence[str] = ()
    n_step: int = 1
    gamma: float = 0.99
    frame_stack: int | None = None
    action_chunk: int | None = None
    sequence_length: int | None = None
    episodes: bool = False
    padding: str = "zero"
    # Frames
    resize: Mapping[str, Sequence[int]] = field(default_factory=dict)
    cache_bytes: int | None = None
    encoded: bool = False
    # Changed how
    hindsight: str | None = None
    hindsight_ratio: float = 0.8
    goal: str = "desired_goal"
    achieved: str = "achieved_goal"
    goal_events: Sequence[str] = ()
    random_shift: int = 0
    random_crop: Sequence[int] | None = None
    images: Sequence[str] | None = None
    normalize: bool = False
    relabel: bool = False  # set when the caller has a reward function

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        for key in given:
            check_choice("sampler option", key, (each.name for each in fields(cls)))
        options = cls(**{key: _checked(key, v) for key, v in given.items() if v is not None})
        options._check_combination()
        return options

    def _check_combination(self) -> None:
        def refuse(condition: object, reason: str) -> None:
            if condition:
                raise InvalidInputError(reason)

        refuse(
            self.rare_events is not None and self.rare_fraction is None,
            "rare_events names the classes for rare_fraction, which is not set",
        )
        refuse(
            self.beta_batches and not self.prioritized,
            "beta_batches anneals the weights of prioritized=True, which is not set",
        )
        refuse(
            self.episodes and self.sequence_length,
            "episodes and sequence_length both set the length of the time axis; choose one",
        )
        refuse(
            self.episodes and self.rare_fraction is not None,
            "rare_fraction is a share of steps, but episodes=True draws whole episodes",
        )
        refuse(
            self.hindsight and not self.relabel,
            "hindsight changes the goal, so it needs reward_fn to recompute the reward",
        )
        refuse(
            self.goal_events and not self.hindsight,
            "goal_events names the events that hindsight may undo, but hindsight is not set",
        )
        refuse(self.observations == (), "observations must name at least one")
        refuse(
            self.random_shift and self.random_crop,
            "random_shift and random_crop both move the image; choose one",
        )

    def check_buffers(self, count: int) -> None:
        for what, given in (("shares", self.shares), ("filters in where", self.where)):
            if isinstance(given, Sequence) and len(given) != count:
                raise InvalidInputError(f"{len(given)} {what} for {count} buffers")

    def where_of(self, buffer: int) -> Mapping[str, Any]:
        return self.where if isinstance(self.where, Mapping) else self.where[buffer]

    @property
    def multi_step(self) -> list[str]:
        """The options in use that read a transition's neighbours."""
        used = [name for name in _COUNTS if (getattr(self, name) or 1) > 1]
        return used + [name for name in ("episodes", "hindsight") if getattr(self, name)]


def _checked(key: str, value: Any) -> Any:
    if key in _COUNTS:
        return check_count(key, value, 1, MAX_WINDOW)
    if key in _FLAGS:
        if not isinstance(value, Hashable) or value not in (True, False):
            raise InvalidInputError(f"{key} must be True or False, not {value!r}")
        return bool(value)
    if key in _NAME_LISTS:
        return tuple(str(name) for name in _sequence(key, [value] if type(value) is str else value))
    match key:
        case "seed":
            return check_count(key, value, most=(1 << 64) - 1)
        case "random_shift":
            return check_count(key, value, most=MAX_WINDOW)
        case "min_size" | "beta_batches":
            return check_count(key, value, 1)
        case "alpha" | "beta" | "gamma" | "rare_fraction" | "hindsight_ratio":
            return check_number(key, value, 0, 1)
        case "updates_per_step":
            return check_number(key, value, 1e-6, 1e6)
        case "shares":
            given = _sequence(key, value)
            shares = tuple(
                None if each is None and at else check_number("each share", each, 0)
                for at, each in enumerate(given)
            )
            check_number("the sum of shares", sum(filter(None, shares)), 1e-9)
            return shares
        case "random_crop":
            return _size(key, value)
        case "resize":
            if not isinstance(value, Mapping):
                raise InvalidInputError(f"resize must map observations to sizes, not be {value!r}")
            return {str(n): _size(f"resize of {n!r}", size, _MAX_SIDE) for n, size in value.items()}
        case "cache_bytes":
            return check_count(key, value)
        case "where":
            is_each = isinstance(value, list | tuple)
            return tuple(_where(each or {}) for each in value) if is_each else _where(value)
        case "padding":
            check_choice(key, value, ("zero", "edge"))
        case "hindsight":
            check_choice("hindsight strategy", value, ("future", "final", "episode"))
    return str(value)


def _where(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidInputError(f"where must map names to values: {value!r}")
    return check_where({str(name): wanted for name, wanted in value.items()})


def _size(key: str, value: Any, most: int = 1 << 62) -> tuple[int, ...]:
    if len(sizes := _sequence(key, value)) != 2:
        raise InvalidInputError(f"{key} must be (height, width), not {value!r}")
    return tuple(check_count(key, size, 1, most) for size in sizes)


def _sequence(key: str, value: Any) -> list[Any]:
    with suppress(TypeError):
        if key in _NAME_LISTS or not isinstance(value, Mapping):  # {0: 0.2} is not share 0
            return list(value)
    raise InvalidInputError(f"{key} must be a list, not {value!r}")
