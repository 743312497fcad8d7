"""A provenance key as a column of batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from replay_buffer_ros.store import Array, Rows, View


class ProvenanceColumn:
    """Its type holds every value that the key has had, so each record is looked at once."""

    def __init__(self, key: str, buffers: int) -> None:
        self._key = key
        self._seen = [0] * buffers
        self._all_whole = self._all_floats = True

    def values(self, views: Sequence[View], owned: list[Array], rows: Rows) -> tuple[Array, Rows]:
        """Return the values in use, with that of padding first, and the index of each row's."""
        values: list[Any] = []
        index = np.zeros(len(rows), np.int64)
        for number, (view, mine) in enumerate(zip(views, owned, strict=True)):
            self._follow(number, view)
            used, inverse = np.unique(view.read("provenance", rows[mine]), return_inverse=True)
            index[mine] = 1 + len(values) + inverse
            values += [view.facts.provenance_record(n).values.get(self._key) for n in used.tolist()]
        if self._all_whole:
            return np.array([0, *values], np.int64), index
        if self._all_floats:
            return np.array(
                [0, *(np.nan if each is None else each for each in values)], float
            ), index
        return np.array(["", *("" if each is None else str(each) for each in values)]), index

    def _follow(self, number: int, view: View) -> None:
        for record in view.facts.provenance_from(self._seen[number]):
            value = record.values.get(self._key)
            self._all_whole &= isinstance(value, int) and abs(value) < 1 << 63
            # Beside NaN or a fraction, a whole number becomes a float, which must not round it.
            is_exact = (
                isinstance(value, int | float) and abs(value) < 1e308 and float(value) == value
            )
            self._all_floats &= value is None or is_exact
        self._seen[number] = view.facts.provenance_count
