"""Frames at training size, so that each is decoded once."""

from collections.abc import Mapping
from itertools import repeat

import numpy as np

from replay_buffer_ros.memory import memory_bytes
from replay_buffer_ros.store import Array, Field, Rows

_MOST_BY_DEFAULT = 4 << 30
_BLOCK_BYTES = 32 << 20
_SLOT_BYTES = 200  # of bookkeeping
ABSENT, PADDING = -2, -1


class FrameCache:
    """A slot holds one row's frames. The oldest slot is reused first, as the ring's rows are."""

    def __init__(self, fields: Mapping[str, Field], nbytes: int | None) -> None:
        self._fields = fields
        nbytes = min(memory_bytes() // 4, _MOST_BY_DEFAULT) if nbytes is None else nbytes
        each = _SLOT_BYTES + sum(field.nbytes for field in fields.values())
        self._most, self._block = nbytes // each, max(_BLOCK_BYTES // each, 1)
        self._slots = {0: PADDING}  # by key
        self._keys: list[int | None] = []  # by slot
        self._next = 0
        self._blocks: dict[str, list[Array]] = {name: [] for name in fields}
        #: By slot, and then two zeros for what is absent and for padding.
        self.addresses = {name: np.zeros(2, np.int64) for name in fields}

    def find(self, keys: Rows) -> Rows:
        """The slot of each key. Key 0 is padding."""
        return np.fromiter(map(self._slots.get, keys.tolist(), repeat(ABSENT)), np.int64, len(keys))

    def vacate(self, count: int, in_use: Rows, stored: int) -> list[int] | None:
        """Empty some slots, unless they are too few. `stored` rows could ever be asked for."""
        used, limit = len(self._keys), min(self._most, stored + stored // 4 + 64)
        busy = np.unique(in_use[in_use >= 0])
        if count + len(busy) > max(limit, used):
            return None
        new = min(count, max(limit - used, 0))
        self._grow(used + new)
        turn = (self._next + np.arange(min(count - new + len(busy), used))) % max(used, 1)
        reused: list[int] = turn[~np.isin(turn, busy)][: count - new].tolist()
        for slot in reused:
            if (key := self._keys[slot]) is not None:
                del self._slots[key]
            self._keys[slot], self._next = None, slot + 1
        return [*reused, *range(used, used + new)]

    def _grow(self, slots: int) -> None:
        for name, field in self._fields.items():
            while (have := len(self.addresses[name]) - 2) < slots:
                block = np.empty((min(self._block, self._most - have), *field.shape), field.dtype)
                self._blocks[name].append(block)
                starts = block.ctypes.data + field.nbytes * np.arange(len(block))
                self.addresses[name] = np.insert(self.addresses[name], have, starts)
        self._keys += [None] * (slots - len(self._keys))

    def frames(self, name: str, slots: list[int]) -> list[Array]:
        return [self._blocks[name][slot // self._block][slot % self._block] for slot in slots]

    def keep(self, keys: Rows, slots: list[int]) -> None:
        """Once all their frames are decoded."""
        for key, slot in zip(keys.tolist(), slots, strict=True):
            self._slots[key], self._keys[slot] = slot, key
