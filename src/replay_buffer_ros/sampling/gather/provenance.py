"""Provenance or a label as a column of batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from replay_buffer_ros.sampling.source import SampledBuffer
from replay_buffer_ros.store import Array, Described, Key, Rows, View, exact_type, kind_of


class ValueColumn:
    """Its type holds every value that the key has had, so each record is looked at once."""

    def __init__(self, key: Key, buffers: int) -> None:
        self._key = key
        self._seen = [(0, 0)] * buffers  # provenance records, and label records
        self._provenance: set[str] = set()  # the kinds of value
        self._labels: set[str] = set()

    def values(
        self, sources: Sequence[SampledBuffer], owned: list[Array], rows: Rows
    ) -> tuple[Array, Rows]:
        """Return the values in use, with that of padding first, and the index of each row's."""
        values: list[Any] = []
        index = np.zeros(len(rows), np.int64)
        for number, (source, mine) in enumerate(zip(sources, owned, strict=True)):
            self._follow(number, source.view)
            described = Described(source.view, rows[mine], source.read)
            index[mine] = 1 + len(values) + described.index
            values += described.values(self._key)
        kinds = self._provenance | self._labels | ({"none"} if self._labels else set())
        # Not NaN for a take without the label, since that would count as true.
        if self._provenance <= {"none"} and self._labels <= {"bool", "none"}:
            return np.array([False, *values], bool), index
        kind = exact_type({"bool": "int", "none": "float"}.get(each, each) for each in kinds)
        if kind == "str":
            return np.array(["", *("" if each is None else str(each) for each in values)]), index
        return np.array([0, *(np.nan if each is None else each for each in values)], kind), index

    def _follow(self, number: int, view: View) -> None:
        (records, labels), (name, in_provenance, in_labels) = self._seen[number], self._key
        for record in view.facts.provenance_from(records) if in_provenance else ():
            self._provenance.add(kind_of(record.values.get(name)))
        for label in view.takes.records[labels:] if in_labels else ():
            self._labels |= {kind_of(label["values"][name])} if name in label["values"] else set()
        self._seen[number] = view.facts.provenance_count, len(view.takes.records)
