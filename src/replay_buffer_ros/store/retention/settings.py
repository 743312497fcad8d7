"""What a buffer keeps. All but `retention` and `seed` may change between runs."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from replay_buffer_ros.checks import check_choice, check_count, check_name
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store.format.schema import Schema

type RareSpec = Mapping[str, Any] | bool | None

DEFAULT_CAPACITY = 1_000_000
MAX_CAPACITY = 1 << 36
MAX_WINDOW = 1_000_000


@dataclass(frozen=True)
class Protection:
    """Which steps around an event outlive the ring. Lengths are in transitions."""

    before: int = 20
    after: int = 10
    max_length: int | None = None
    capacity: int | None = None
    events: tuple[str, ...] | None = None
    whole: tuple[str, ...] = ("intervention",)  # protected for as long as they last

    @classmethod
    def parse(cls, spec: RareSpec) -> Self:
        """None and True give the defaults; False protects only what is marked by hand."""
        if spec is None or isinstance(spec, bool):
            return cls(events=() if spec is False else None)
        if not isinstance(spec, Mapping):
            raise InvalidInputError(f"rare must be a mapping such as {{'before': 20}}: {spec!r}")
        for key in spec:
            check_choice("key in rare", key, (each.name for each in fields(cls)))
        before = check_count("rare.before", spec.get("before", cls.before), most=MAX_WINDOW)
        after = check_count("rare.after", spec.get("after", cls.after), most=MAX_WINDOW)
        max_length, capacity = (
            None
            if spec.get(key) is None
            else check_count(f"rare.{key}", spec[key], before + after + 1)
            for key in ("max_length", "capacity")
        )
        events = None if spec.get("events") is None else _names(spec["events"])
        whole = cls.whole if spec.get("whole") is None else _names(spec["whole"])
        return cls(before, after, max_length, capacity, events, whole)

    @property
    def longest(self) -> int:
        """The cap on one incident: ten windows by default, and never over the capacity."""
        longest = self.max_length or 10 * (self.before + 1 + self.after)
        return min(longest, self.capacity or longest)


def _names(given: Any) -> tuple[str, ...]:
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(check_name("event", name) for name in names)


@dataclass(frozen=True)
class Settings:
    capacity: int = DEFAULT_CAPACITY
    retention: str = "fifo"
    seed: int = 0
    rare: Protection = field(default_factory=Protection)
    max_bytes: int | None = None
    min_free_bytes: int | None = None

    @classmethod
    def parse(
        cls,
        capacity: int = DEFAULT_CAPACITY,
        retention: str = "fifo",
        seed: int = 0,
        rare: RareSpec = None,
        max_bytes: int | None = None,
        min_free_bytes: int | None = None,
    ) -> Self:
        check_choice("retention", retention, ("fifo", "reservoir"))
        if retention == "reservoir" and max_bytes is not None:
            raise InvalidInputError("max_bytes shrinks the ring, and a reservoir has none")
        return cls(
            check_count("capacity", capacity, 1, MAX_CAPACITY),
            retention,
            check_count("seed", seed),
            Protection.parse(rare),
            None if max_bytes is None else check_count("max_bytes", max_bytes, 1),
            None if min_free_bytes is None else check_count("min_free_bytes", min_free_bytes),
        )

    def ring_rows(self, schema: Schema) -> int:
        budget = self.max_bytes
        return min(self.capacity, budget // schema.row_bytes if budget else self.capacity)

    def to_json(self) -> dict[str, Any]:
        """Return the arguments of `parse`."""
        return asdict(self)
