"""Provenance and labels, whose values are any JSON, as typed columns."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from replay_buffer_ros.store import exact_type


def column_type(kinds: Collection[str]) -> pa.DataType:
    return pa.type_for_alias(exact_type(kinds))


def as_text(value: object) -> str | None:
    if not isinstance(value, str):
        return None if value is None else json.dumps(value)
    # JSON and file names let a label hold half a character, which UTF-8 cannot.
    return value if value.isascii() else value.encode(errors="backslashreplace").decode()


def text_size(values: Mapping[str, Any]) -> int:
    """The characters in a record's values, leaving out numbers."""
    return sum(len(as_text(v) or "") for v in values.values() if not isinstance(v, int | float))


def provenance_column(values: Sequence[Any], kinds: Collection[str]) -> pa.Array:
    kind = column_type(kinds)
    return pa.array([as_text(value) for value in values] if kind == pa.string() else values, kind)
