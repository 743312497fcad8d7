"""Make an empty buffer, only where nothing can be overwritten."""

from pathlib import Path

from replay_buffer_ros import files
from replay_buffer_ros.errors import AlreadyExistsError, InvalidInputError
from replay_buffer_ros.store.format import metadata
from replay_buffer_ros.store.format.layout import Tables
from replay_buffer_ros.store.format.manifest import Manifest
from replay_buffer_ros.store.lock import WriterLock


def check_vacant(root: Path) -> None:
    """Refuse a path that holds anything but what an interrupted creation leaves."""
    if (root / metadata.NAME).exists():
        raise AlreadyExistsError(f"{root} already holds a buffer; open it with mode='a' to append")
    nearest = next(path for path in (root, *root.parents) if path.exists())
    if not nearest.is_dir():
        raise InvalidInputError(f"cannot create a buffer at {root}: {nearest} is a file")
    for path in root.rglob("*"):
        top = path.relative_to(root).parts[0]
        skeleton = path.is_dir() or path.name in (metadata.NAME, "writer.lock")
        ours = (top in Tables._fields and skeleton) or path.suffix == ".partial"
        if not ours and top != "lost+found":
            raise AlreadyExistsError(f"{root} is not empty ({path.name}) and is not a buffer")


def create_buffer(root: Path, manifest: Manifest) -> WriterLock:
    """Write an empty buffer and return its lock. The root document comes last."""
    check_vacant(root)
    with files.explaining_full_disk(root):
        (root / "journal").mkdir(parents=True, exist_ok=True)
        lock = WriterLock(root)
        try:
            check_vacant(root)
            for table in Tables.at(root, manifest):
                table.create()
            files.sync_tree(root)
            manifest.write(root)
            files.sync(root.parent)
        except BaseException:
            lock.release()
            raise
    return lock
