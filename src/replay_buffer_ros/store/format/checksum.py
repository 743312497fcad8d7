"""A row's checksum: a hash of its bytes, seeded by its id so that zeros and stale rows fail.

Flags are XORed in afterwards, which lets a copy of the row gain a flag without rehashing.
"""

from collections.abc import Mapping

import numpy as np
from xxhash import xxh3_64_intdigest

from replay_buffer_ros.store.format.field import Array, Rows
from replay_buffer_ros.store.format.schema import FRAME_STARTS

_UNHASHED = ("flags", "checksum", "valid", "row", FRAME_STARTS)


def row_checksum(hashed: bytes, id_: int, flags: int) -> int:
    """`hashed` is the row's columns before `flags`, in the schema's order."""
    return xxh3_64_intdigest(hashed, id_) ^ flags


def checksums(values: Mapping[str, Array], ids: Rows) -> Array:
    if not len(ids):
        return np.empty(0, np.uint64)
    packed = np.concatenate(
        [
            np.ascontiguousarray(column).reshape(len(ids), -1).view(np.uint8)
            for name, column in values.items()
            if name not in _UNHASHED
        ],
        axis=1,
    )
    sums = np.fromiter(map(xxh3_64_intdigest, packed, ids.tolist()), np.uint64, len(ids))
    return reflagged(sums, 0, values.get("flags", 0))


def reflagged(sums: Array, old: Array | int, new: Array | int) -> Array:
    """The checksums of the same rows with other flags."""
    changed: Array = sums ^ old ^ new
    return changed
