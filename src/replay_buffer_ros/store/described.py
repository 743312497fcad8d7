"""Provenance and labels as the values of rows."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from replay_buffer_ros.store.format.field import Array, Rows
from replay_buffer_ros.store.view import View

PROVENANCE, LABEL = "provenance.", "label."


class Key(NamedTuple):
    """A name, and where it is looked up. A label stands in for provenance of the same name."""

    name: str
    in_provenance: bool
    in_labels: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.startswith(PROVENANCE):
            return cls(text.removeprefix(PROVENANCE), True, False)
        return cls(text.removeprefix(LABEL), not text.startswith(LABEL), True)


class Described:
    """The distinct pairs of provenance and labels among some rows, and each row's `index`."""

    def __init__(
        self, view: View, rows: Rows, read: Callable[[str, Rows], Array] | None = None
    ) -> None:
        """`read` may stand in for the view's."""
        read, labels = read or view.read, view.takes.labels
        keys, used = read("provenance", rows).astype(np.int64), np.zeros(1, np.int64)
        if labels:
            used, ranks = np.unique(view.takes.of(read("episode", rows)), return_inverse=True)
            keys |= ranks << 32
        pairs, self.index = np.unique(keys, return_inverse=True)
        self._pairs: list[tuple[Mapping[str, Any], Mapping[str, Any]]] = [
            (view.facts.provenance_record(pair & 0xFFFFFFFF).values, labels.get(take, {}))
            for pair, take in zip(pairs.tolist(), used[pairs >> 32].tolist(), strict=True)
        ]

    def values(self, key: Key) -> list[Any]:
        """One for each pair; None where there is none."""
        return [
            labels[key.name]
            if key.in_labels and key.name in labels
            else provenance.get(key.name)
            if key.in_provenance
            else None
            for provenance, labels in self._pairs
        ]


def kind_of(value: object) -> str:
    if value is None or isinstance(value, bool):
        return "none" if value is None else "bool"
    if isinstance(value, int) and abs(value) < 1 << 63:
        return "int" if abs(value) <= 1 << 53 else "wide int"
    return "float" if isinstance(value, float) else "text"


def exact_type(kinds: Iterable[str]) -> str:
    """The name of the type that holds values of all these kinds exactly."""
    given = set(kinds)
    choices = {"bool": {"bool"}, "int64": {"int", "wide int"}, "float64": {"int", "float"}}
    return next((name for name, held in choices.items() if given <= held), "str")
