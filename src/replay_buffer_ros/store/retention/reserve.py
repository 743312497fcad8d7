"""Space that is set aside, because shrinking a ring must write before it can delete."""

import os
from contextlib import suppress
from pathlib import Path

from replay_buffer_ros.store.format.layout import RESERVE, chunk_set_bytes
from replay_buffer_ros.store.format.manifest import Manifest

DOCUMENTS_BYTES = 64 << 10


def keep_reserve(root: Path, manifest: Manifest, stored_bytes: int, room: int) -> None:
    """Hold what a commit needs and, once that could free more, one chunk for moved incidents."""
    size = sum(chunk_set_bytes(manifest, table) for table in ("incidents", "journal"))
    rare = chunk_set_bytes(manifest, "rare")
    size += DOCUMENTS_BYTES + (rare if stored_bytes > rare else 0)
    held = reserved_bytes(root)
    if (more := min(size - held, room)) > 0:
        with suppress(OSError), open(root / RESERVE, "ab") as file:
            os.posix_fallocate(file.fileno(), held, more)


def reserved_bytes(root: Path) -> int:
    with suppress(FileNotFoundError):
        return (root / RESERVE).stat().st_size
    return 0


def release_reserve(root: Path) -> bool:
    """Return whether there was one."""
    try:
        (root / RESERVE).unlink()
    except FileNotFoundError:
        return False
    return True
