"""The config's entries for observations and actions."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    model_validator,
)

from replay_buffer_ros.config.section import (
    ConfigKeyError,
    Count,
    Fields,
    Frame,
    Names,
    Number,
    Offset,
    Seconds,
    Section,
    ShortSeconds,
    Topic,
    WhenSilent,
    absolute,
    check_at,
    listed,
)
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store import Field as Column


def _definition(section: BaseModel, *keys: str) -> dict[str, Any]:
    values = section.model_dump(mode="json", include=set(keys), exclude_defaults=True)
    return values | ({"topic": absolute(values["topic"])} if values.get("topic") else {})


def _pairs(given: object) -> object:
    """One pair holds for every component."""
    is_one = isinstance(given, list | tuple) and not any(isinstance(x, list | tuple) for x in given)
    return [given] if is_one else given


class Signal(Section):
    """Numbers taken from one topic."""

    topic: Topic = ""
    tf: tuple[Frame, Frame] | None = None
    frame: Frame | None = None
    points: Annotated[Count, Field(le=1 << 20)] | None = None
    crop: tuple[Offset, Offset, Count, Count] | None = None
    fit: Literal["stretch", "pad"] = "stretch"
    fields: Fields = []
    joints: Names | None = None
    dtype: (
        Literal[
            "bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64",
            "float16", "float32", "float64",
        ]
        | None
    ) = None  # fmt: skip
    shape: Annotated[list[Count], BeforeValidator(listed)] | None = None
    bounds: (
        Annotated[list[tuple[float, float]], BeforeValidator(_pairs), Field(min_length=1)] | None
    ) = None
    resize: tuple[Annotated[Count, Field(le=8192)], Annotated[Count, Field(le=8192)]] | None = None
    no_return: Annotated[Number, Field(allow_inf_nan=False)] | None = None

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if not (self.topic or getattr(self, "next", None)):
            raise InvalidInputError("'topic' is missing")
        if not self.resize:
            self.refuse("fit", because="it says how to resize")
        if not all(low <= high for low, high in self.bounds or ()):
            raise ConfigKeyError(
                ("bounds",), "bounds must be [lowest, highest], or a list of those"
            )
        if self.shape is not None:
            check_at(("shape",), Column.parse, "the signal", (self.dtype or "uint8", self.shape))
        return self

    def meaning(self) -> dict[str, Any]:
        return _definition(
            self,
            "topic",
            "fields",
            "joints",
            "resize",
            "no_return",
            "tf",
            "points",
            "crop",
            "fit",
            "next",
            "delta",
        )


class Reading(Signal):
    """Part of an observation."""

    max_age: Seconds | None = None
    store: Literal["raw", "lossless", "jpeg"] | None = None
    quality: Annotated[Count, Field(le=100)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _tf_topic(cls, given: object) -> object:
        return (
            {"topic": "/tf", **given} if isinstance(given, Mapping) and given.get("tf") else given
        )

    @model_validator(mode="after")
    def _two_frames(self) -> Self:
        if self.store != "jpeg":
            self.refuse("quality", because="it is for `store: jpeg`")
        if self.tf:
            self.refuse(
                "store",
                "fields",
                "joints",
                "frame",
                "points",
                "resize",
                "crop",
                "no_return",
                because="tf gives a pose",
            )
            if self.tf[0] == self.tf[1]:
                raise ConfigKeyError(("tf",), "tf needs two different frames")
        return self

    @property
    def static_topic(self) -> str:
        return f"{self.topic}_static"


class Command(Signal):
    """Part of an action."""

    when_silent: WhenSilent = "drop"
    timeout: Seconds | None = None
    delay: ShortSeconds | None = None
    initial: (
        Annotated[
            list[Annotated[Number, Field(allow_inf_nan=False)]],
            BeforeValidator(listed),
            Field(min_length=1),
        ]
        | None
    ) = None
    next: str | None = None
    delta: bool = False
    type: Annotated[str, Field(pattern=r"^\w+/(msg/)?\w+$")] | None = None

    @model_validator(mode="after")
    def _keys_are_used(self) -> Self:
        self.refuse("tf", because="make the pose an observation, and write `action: {next: NAME}`")
        if self.when_silent != "hold":
            self.refuse("timeout", because="only a held command times out")
            self.refuse("initial", because="it needs `when_silent: hold`")
        if self.next is None:
            self.refuse("delta", because="it is for `next`")
        else:
            others = Command.model_fields.keys() - {"next", "delta", "dtype", "bounds"}
            self.refuse(*sorted(others), because="the action is the next observation")
        return self

    @property
    def needs_messages(self) -> bool:
        """Unless the config says what it is without any."""
        return not (self.next or self.initial or (self.when_silent == "zero" and self.shape))
