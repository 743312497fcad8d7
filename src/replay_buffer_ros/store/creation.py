"""Make an empty buffer, only where nothing can be overwritten."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from replay_buffer_ros import files
from replay_buffer_ros.errors import AlreadyExistsError, InvalidInputError
from replay_buffer_ros.store.format import metadata
from replay_buffer_ros.store.format.layout import Tables, plan_buffer
from replay_buffer_ros.store.format.manifest import Manifest
from replay_buffer_ros.store.format.schema import Schema
from replay_buffer_ros.store.labels.file import write_labels
from replay_buffer_ros.store.lock import WriterLock, busy_error, has_writer
from replay_buffer_ros.store.retention.fitting import misfit, with_fitting_capacity
from replay_buffer_ros.store.retention.settings import Settings


def check_vacant(root: Path) -> None:
    """Refuse a path that holds anything but what an interrupted creation leaves."""
    if (root / metadata.NAME).exists():
        raise AlreadyExistsError(f"{root} already holds a buffer; open it with mode='a' to append")
    nearest = files.nearest_existing(root)
    if not nearest.is_dir():
        raise InvalidInputError(f"cannot create a buffer at {root}: {nearest} is a file")
    for path in root.rglob("*"):
        top = path.relative_to(root).parts[0]
        skeleton = path.is_dir() or path.name in (metadata.NAME, "writer.lock", "labels")
        ours = (top in Tables._fields and skeleton) or path.suffix == ".partial"
        if not ours and top != "lost+found":
            raise AlreadyExistsError(f"{root} is not empty ({path.name}) and is not a buffer")


def check_free(root: Path, manifest: Manifest) -> None:
    """Refuse a buffer that a writer could not open."""
    if manifest.snapshot is not None:
        raise InvalidInputError(
            f"{root} is a snapshot, and snapshots cannot be changed; `replay-buffer repair` makes "
            "it into a buffer that can"
        )
    if manifest.mirror is not None:
        raise InvalidInputError(
            f"{root} is a mirror, which only follows its source; `replay-buffer repair` makes it "
            "into a buffer of its own"
        )
    if has_writer(root):
        raise busy_error(root)


def plan_at(
    root: Path, schema: Schema, settings: Mapping[str, Any], chunk_rows: int | None = None
) -> tuple[Manifest, str | None]:
    """Describe a new buffer from the settings that are given, and what to say of its size."""
    wanted = Settings.parse(**settings)
    chosen = (
        wanted
        if "capacity" in settings
        else with_fitting_capacity(root, schema, wanted, chunk_rows)
    )
    manifest = plan_buffer(schema, chosen, chunk_rows)
    if chosen == wanted:
        return manifest, misfit(root, manifest, wanted)
    budget = f" or {chosen.max_bytes:,} bytes" if chosen.max_bytes != wanted.max_bytes else ""
    size = f"up to {schema.decoded_bytes:,}" if budget else f"{schema.row_bytes:,}"
    return manifest, (
        f"{root} gets a capacity of {chosen.capacity:,} steps{budget}, since {wanted.capacity:,} "
        f"of {size} bytes would not fit with room to spare; set capacity to change that"
    )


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
            write_labels(root, ())
            files.sync_tree(root)
            manifest.write(root)
            files.sync(root.parent)
        except BaseException:
            lock.release()
            raise
    return lock
