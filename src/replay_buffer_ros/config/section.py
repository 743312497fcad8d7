"""The base of the config's sections, and the types of their values."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from replay_buffer_ros.checks import check_name
from replay_buffer_ros.config.field_paths import FieldPath
from replay_buffer_ros.errors import InvalidInputError, suggest

# Wider than ROS 2 allows, since bags have other names. The node refuses those.
_TOPIC = re.compile(r"/?[\w.:+-]+(/[\w.:+-]+)*")


class ConfigKeyError(InvalidInputError):
    """A fault that belongs to a key below the section being checked."""

    def __init__(self, keys: tuple[str, ...], message: str) -> None:
        super().__init__(message)
        self.keys = keys


def check_at(keys: tuple[str, ...], check: Callable[..., object], *arguments: object) -> None:
    try:
        check(*arguments)
    except InvalidInputError as error:
        raise ConfigKeyError(keys, str(error)) from None


def absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")


def _topic(name: str) -> str:
    if not _TOPIC.fullmatch(name):
        raise InvalidInputError(f"{name!r} is not a ROS topic name")
    return name


def _field_path(text: str) -> str:
    return FieldPath(text).text


def listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise InvalidInputError(f"expected a number, not {value}")
    return value


def _file_path(path: Path, context: ValidationInfo) -> Path:
    if "\0" in str(path):
        raise InvalidInputError(f"{str(path)!r} is not a path")
    try:
        return Path((context.context or {}).get("directory", ""), path.expanduser())
    except RuntimeError:
        raise InvalidInputError(f"there is no home directory {path.parts[0]}") from None


Topic = Annotated[str, AfterValidator(_topic)]
Name = Annotated[str, AfterValidator(lambda name: check_name("this", name))]
Names = Annotated[list[str], BeforeValidator(listed)]
Fields = Annotated[list[Annotated[str, AfterValidator(_field_path)]], BeforeValidator(listed)]
Whole = Annotated[int, BeforeValidator(_number)]
Number = Annotated[float, BeforeValidator(_number)]
Count = Annotated[int, BeforeValidator(_number), Field(gt=0)]
Offset = Annotated[Whole, Field(ge=0)]
Frame = Annotated[str, AfterValidator(lambda name: name.lstrip("/")), Field(min_length=1)]
Seconds = Annotated[Number, Field(ge=0)]
ShortSeconds = Annotated[Seconds, Field(le=60)]
Function = Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")]
FilePath = Annotated[Path, AfterValidator(_file_path)]
WhenSilent = Literal["drop", "hold", "zero"]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        if given is None:  # a heading with nothing under it
            return {}
        if isinstance(given, str) and "topic" in cls.model_fields:
            return {"topic": given}
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                hint = suggest(str(key), cls.model_fields)
                raise ConfigKeyError((key,), f"unknown key {key!r}; {hint}")
        return given

    def refuse(self, *keys: str, because: str, under: tuple[str, ...] = ()) -> None:
        """For keys that would otherwise be ignored."""
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ConfigKeyError((*under, key), f"{key} has no effect here: {because}")

    def _one_of(self, *keys: str) -> None:
        if sum(getattr(self, key) is not None for key in keys) != 1:
            raise InvalidInputError(f"give exactly one of {', '.join(keys)}")
