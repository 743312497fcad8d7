"""Decode a bag's messages through rosbags, with no ROS installed.

Types are looked up topic by topic, so an unknown one on an unused topic costs nothing.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

from replay_buffer_ros.bags.storage.base import Channel
from replay_buffer_ros.errors import InvalidInputError, UnusableError


def full_type(name: str) -> str:
    return re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", name)


@cache
def decoder(channel: Channel, msg_paths: tuple[Path, ...]) -> Callable[[bytes], Any]:
    """Raises UnusableError if the type or the encoding is unknown."""
    kind = full_type(channel.type)
    if channel.encoding not in ("cdr", "ros1"):
        raise UnusableError(
            f"{channel.topic} is encoded as {channel.encoding!r}, not as ROS messages"
        )
    try:
        if channel.definition.strip():
            store = get_typestore(Stores.EMPTY)
            store.register(_embedded_types(channel, kind))
        else:
            store = _known_types(msg_paths, channel.is_before_iron)
        store.get_msgdef(kind)
    except InvalidInputError:
        raise
    except Exception:  # KeyError for the type or one inside it, or the parser's error
        raise UnusableError(
            f"{channel.topic} has type {kind}, which the bag does not define; "
            "add the package that does to msg_paths"
        ) from None
    return partial(
        store.deserialize_ros1 if channel.encoding == "ros1" else store.deserialize_cdr,
        typename=kind,
    )


def _embedded_types(channel: Channel, name: str) -> Any:
    if not channel.is_idl:
        return get_types_from_msg(channel.definition, name)
    parts = re.split(r"^={80}\nIDL: .*\n", channel.definition, flags=re.MULTILINE)
    return {k: v for part in parts if part.strip() for k, v in get_types_from_idl(part).items()}


@cache
def _known_types(msg_paths: tuple[Path, ...], is_before_iron: bool) -> Any:
    """The standard types, and those in `<package>/msg/*.msg` below the paths."""
    types = dict(get_typestore(Stores.ROS2_JAZZY).fielddefs)
    types |= get_typestore(Stores.ROS2_HUMBLE).fielddefs if is_before_iron else {}
    for root in msg_paths:
        if not (files := sorted(root.resolve().glob("**/*.msg"))):
            raise InvalidInputError(f"msg_paths: there is no .msg file below {root}")
        for file in files:
            name = f"{file.parents[1].name}/msg/{file.stem}"
            try:
                types |= get_types_from_msg(file.read_text(encoding="utf-8-sig"), name)
            except Exception as error:
                raise InvalidInputError(f"cannot read {file}: {str(error)[:200]!r}") from None
    store = get_typestore(Stores.EMPTY)
    store.register(types)
    return store
