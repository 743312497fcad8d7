"""Check a request to label takes, and make its record."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from replay_buffer_ros.checks import check_count, check_name
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store.format.journal import Record, plain_json
from replay_buffer_ros.store.labels.extents import episode_starts
from replay_buffer_ros.store.labels.takes import DISCARD
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.view import View

type Episodes = int | str | Iterable[int | range | str]

MAX_TAKES_AT_ONCE = 1_000_000
# `where` and `columns` give these another meaning.
_RESERVED = ("episode", "step", "stamp_ns", "events", "rare", "reward_definition", "reward_version")


def episode_runs(given: Episodes) -> Runs:
    """From a number, a range, text such as "3,10-19", or several of these."""
    spans: list[tuple[int, int]] = []
    is_one = isinstance(given, range | str) or not isinstance(given, Iterable)
    for each in [given] if is_one else given:  # type: ignore[union-attr]
        if isinstance(each, str):
            spans += map(_span, each.split(","))
        elif isinstance(each, range) and each.step == 1:
            spans.append((check_count("episode", each.start), check_count("episode", each.stop)))
        else:
            numbers = [
                check_count("episode", n) for n in (each if isinstance(each, range) else [each])
            ]
            spans += [(n, n + 1) for n in numbers]
    return Runs.of(*np.array(spans, np.int64).reshape(-1, 2).T)


def _span(text: str) -> tuple[int, int]:
    match = re.fullmatch(r" *([0-9]{1,18}) *(?:- *([0-9]{1,18}) *)?", text)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise InvalidInputError(f"{text!r} is not an episode's number or a range such as 10-19")
    return int(match[1]), int(match[2] or match[1]) + 1


def label_record(view: View, episodes: Episodes, values: Mapping[str, Any]) -> Record:
    wanted = episode_runs(episodes)
    if not wanted or not values:
        raise InvalidInputError("labelling needs at least one episode and one name=value")
    if (last := wanted.ends[-1] - 1) >= view.episodes:
        newest = f"the newest is {view.episodes - 1}" if view.episodes else "there are none"
        raise InvalidInputError(f"there is no episode {last}; {newest}")
    check_count("the number of episodes to label", wanted.size, most=MAX_TAKES_AT_ONCE)
    takes = np.unique(view.takes.of(wanted.members()))
    # Once they are evicted, only these tell how many steps the labelled takes stand for.
    edges = np.union1d(takes, view.takes.episodes(takes).edges)
    starts, known = episode_starts(view, edges)
    return {
        "takes": takes.tolist(),
        "values": _checked(values),
        "starts": np.column_stack((edges, starts))[known].tolist(),
        "sessions": len(view.facts.sessions),
        "discards": len(view.facts.discarded),
    }


def _checked(values: Mapping[str, Any]) -> dict[str, Any]:
    checked = plain_json("the labels", values)
    for name, value in checked.items():
        if check_name("label", name) in _RESERVED or "." in name:
            raise InvalidInputError(
                f"{name!r} cannot name a label: it has another meaning or a dot"
            )
        if isinstance(value, list | dict):
            raise InvalidInputError(f"label {name!r} must be text, a number, true or false")
        if name == DISCARD and not isinstance(value, bool):
            raise InvalidInputError(f"{DISCARD} must be true or false, not {value!r}")
    return checked
