"""How many takes have each label."""

import json
from typing import NamedTuple

from replay_buffer_ros.store import View

_MAX_VALUES, _MAX_TAKES = 20, 12


class LabelRow(NamedTuple):
    name: str
    value: str | None  # None stands for all the rarer values
    count_of_takes: int
    takes: list[int]  # the first few


def label_rows(view: View) -> list[LabelRow]:
    takes: dict[str, dict[str, list[int]]] = {}
    for take, labels in sorted(view.takes.labels.items()):
        for name, value in labels.items():
            text = json.dumps(value, ensure_ascii=False)
            takes.setdefault(name, {}).setdefault(text, []).append(take)
    rows = []
    for name, by_value in sorted(takes.items()):
        values = sorted(by_value.items(), key=lambda each: -len(each[1]))
        rest = sorted(take for _, some in values[_MAX_VALUES:] for take in some)
        for shown, some in [*values[:_MAX_VALUES], *[(None, rest)] * bool(rest)]:
            rows.append(LabelRow(name, shown, len(some), some[:_MAX_TAKES]))
    return rows
