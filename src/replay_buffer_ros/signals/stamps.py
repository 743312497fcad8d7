"""The times that messages carry."""

from typing import Any

from replay_buffer_ros.config.field_paths import field_names, type_name

# Headers that differ by more than this, at the same moment, are on different clocks.
DIFFERENT_CLOCKS_NS = 10_000_000_000


def stamp_ns(stamp: Any) -> int:
    return int(stamp.sec) * 1_000_000_000 + int(stamp.nanosec)


def header_ns(content: Any) -> int | None:
    """None without a header, and for a stamp of zero, which means "now"."""
    if type_name(content) == "TFMessage":
        return max((header_ns(each) or 0 for each in content.transforms), default=0) or None
    return (stamp_ns(content.header.stamp) or None) if "header" in field_names(content) else None
