"""File operations that survive a power loss, and the check for free space."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from replay_buffer_ros.errors import DiskFullError

_DEFAULT_FLOOR_BYTES = 1 << 30
_DEFAULT_FLOOR_SHARE = 0.05


def sync(path: Path | str) -> None:
    """Make a file's bytes, or a directory's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(root: Path) -> None:
    for directory, _, names in os.walk(root, topdown=False):
        for name in names:
            sync(Path(directory, name))
        sync(directory)


def replace_durably(path: Path, content: bytes) -> None:
    """Give `path` new content so that a crash leaves either all of the old or all of the new."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with explaining_full_disk(path):
            partial.write_bytes(content)
            sync(partial)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)


@contextmanager
def explaining_full_disk(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(f"the disk is full: no room to write {path}") from error
        raise


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())


def _free_and_floor(path: Path, floor: int | None) -> tuple[int, int]:
    usage = shutil.disk_usage(nearest_existing(path))
    default = min(_DEFAULT_FLOOR_BYTES, int(usage.total * _DEFAULT_FLOOR_SHARE))
    return usage.free, default if floor is None else floor


def room(path: Path, floor: int | None) -> int:
    """The free bytes above `floor`: by default 1 GiB, or 5% of a small disk. It can be negative."""
    free, floor = _free_and_floor(path, floor)
    return free - floor


def require_room(path: Path, needed: int, floor: int | None) -> None:
    free, floor = _free_and_floor(path, floor)
    if free - needed < floor:
        raise DiskFullError(
            f"the disk is too full for {path}: {free:,} bytes are free, {needed:,} are "
            f"needed and {floor:,} must stay free (min_free_bytes)"
        )


def tree_bytes(root: Path) -> int:
    """Return the size of all files below `root`, counting hard links once."""
    sizes = {}
    for directory, _, names in os.walk(root):
        for name in names:
            try:
                status = Path(directory, name).stat()
            except FileNotFoundError:  # a live writer just evicted it
                continue
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
