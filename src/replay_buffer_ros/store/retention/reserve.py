"""Space that is set aside, because shrinking a ring must write before it can delete."""

import os
from contextlib import suppress
from pathlib import Path

from replay_buffer_ros import files
from replay_buffer_ros.store.format.layout import RESERVE, chunk_set_bytes
from replay_buffer_ros.store.format.manifest import Manifest

_DOCUMENTS_BYTES = 64 << 10


def keep_reserve(root: Path, manifest: Manifest, ring_bytes: int, promised: int) -> None:
    """Hold what a commit needs and, once that could free more, one chunk for moved incidents."""
    size = sum(chunk_set_bytes(manifest, table) for table in ("incidents", "journal"))
    rare = chunk_set_bytes(manifest, "rare")
    size += _DOCUMENTS_BYTES + (rare if ring_bytes > rare else 0)
    # Without room for it, the steps come first.
    with suppress(OSError), open(root / RESERVE, "ab") as file:
        if 0 < size - file.tell() <= files.room(root, manifest.settings.min_free_bytes) - promised:
            os.posix_fallocate(file.fileno(), 0, size)


def release_reserve(root: Path) -> bool:
    """Return whether there was one."""
    try:
        (root / RESERVE).unlink()
    except FileNotFoundError:
        return False
    return True
