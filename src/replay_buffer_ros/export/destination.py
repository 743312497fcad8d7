"""Where an export goes. It is written under a hidden name, and gets its own only when whole."""

import os
import posixpath
import re
import stat
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import pyarrow as pa
from pyarrow import fs
from xxhash import xxh3_64_hexdigest

from replay_buffer_ros import files
from replay_buffer_ros.errors import AlreadyExistsError, InvalidInputError, NotFoundError
from replay_buffer_ros.export.lock import locked
from replay_buffer_ros.paths import PathLike, full_path
from replay_buffer_ros.store import metadata

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
# A key before the host, which may hold a slash, and the options after the path.
_SECRETS = re.compile(r"(?<=://)[^/]*(:.*)?@|\?.*", re.DOTALL)


def printable(out: str) -> str:
    """A path as it is, or a URI without the parts that may hold credentials."""
    return _SECRETS.sub("", out) if _URI.match(out) else out


class Destination:
    """A local path, a `pyarrow.fs` URI, or a path in `filesystem`.

    Write inside a `with` block, which keeps other exports from a local path.
    """

    def __init__(
        self, out: PathLike, overwrite: bool = False, filesystem: fs.FileSystem | None = None
    ) -> None:
        path = os.fspath(out)
        if filesystem is None and _URI.match(path):
            try:
                filesystem, path = fs.FileSystem.from_uri(path)
            except (pa.ArrowException, ImportError, ValueError) as error:
                reason = str(error).replace(path, printable(path)).splitlines()[0]
                raise InvalidInputError(f"cannot write to that URI: {reason}") from None
        self.filesystem = filesystem or fs.LocalFileSystem()
        self.is_local = isinstance(self.filesystem, fs.LocalFileSystem)
        # Resolved, so that a link's target is replaced rather than the link.
        self.path = str(full_path(path).resolve()) if self.is_local else path.rstrip("/")
        self.overwrite = overwrite
        self._parent, name = posixpath.split(self.path)
        self._hidden_prefix = f".{xxh3_64_hexdigest(os.fsencode(name))}"
        self._lock = ExitStack()

    def __enter__(self) -> Self:
        if not self.is_local:
            return self
        if not os.path.isdir(self._parent):
            raise NotFoundError(f"the directory {self._parent} does not exist")
        if os.path.ismount(self.path):
            raise InvalidInputError(f"{self.path} is a mount point; name a path inside it")
        lock_file = Path(self._parent, f"{self._hidden_prefix}.lock")
        if self._lock.enter_context(locked(lock_file, self.path)):
            for left_by_a_kill in Path(self._parent).glob(f"{self._hidden_prefix}-*.partial"):
                self._remove(str(left_by_a_kill))
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.close()

    def kind(self, name: str = "") -> fs.FileType:
        return self.filesystem.get_file_info(f"{self.path}/{name}" if name else self.path).type

    def names(self, directory: str | None = None) -> list[str]:
        """The files below a directory, by default the destination, relative to it."""
        root = directory or self.path
        found = self.filesystem.get_file_info(fs.FileSelector(root, True, recursive=True))
        return sorted(posixpath.relpath(each.path, root) for each in found if each.is_file)

    def check_file(self) -> None:
        if self.kind() == fs.FileType.Directory:
            raise AlreadyExistsError(f"{self.path} already exists, and is a directory")
        if self.kind() != fs.FileType.NotFound:
            self._check_may_replace()

    def check_directory(self, marker: str) -> None:
        """Only a directory that holds the format's `marker` file is ever replaced."""
        kind = self.kind()
        if kind == fs.FileType.NotFound or self._is_empty_directory():
            return
        if kind != fs.FileType.Directory or self.kind(marker) != fs.FileType.File:
            raise AlreadyExistsError(
                f"{self.path} already exists, and is not an export in this format; "
                "choose another path"
            )
        self._check_may_replace()

    def _is_empty_directory(self) -> bool:
        return self.kind() == fs.FileType.Directory and not self.filesystem.get_file_info(
            fs.FileSelector(self.path)
        )

    def _check_may_replace(self) -> None:
        if not self.overwrite:
            raise AlreadyExistsError(f"{self.path} already exists; pass --overwrite to replace it")
        if self.is_local and _holds_buffer_data(Path(self.path)):
            raise AlreadyExistsError(f"replacing {self.path} would destroy a buffer")

    def require_local(self, what: str) -> None:
        if not self.is_local:
            raise InvalidInputError(f"{what} is written to a local directory, not to a URI")

    @contextmanager
    def new_file(self) -> Iterator[str]:
        with self._staging() as partial:
            if self.is_local:
                Path(partial).touch()
                self._copy_permissions(partial)
            yield partial
            self._sync(partial)
            self.check_file()  # again, because a long time may have passed
            self.filesystem.move(partial, self.path)

    @contextmanager
    def new_directory(self, marker: str) -> Iterator[str]:
        with self._staging() as partial, self._staging() as replaced:
            self.filesystem.create_dir(partial)
            self._copy_permissions(partial)
            yield partial
            self._sync(partial)
            self.check_directory(marker)
            if self.is_local:
                self._swap(partial, replaced)
                return
            # Object stores cannot rename a directory, so the marker says when it is whole.
            if self.kind(marker) == fs.FileType.File:
                self.filesystem.delete_file(f"{self.path}/{marker}")
                self.filesystem.delete_dir_contents(self.path)
            self._move_in(partial, marker)

    @contextmanager
    def more_files(self, marker: str) -> Iterator[str]:
        """Add files to the directory, of which `marker` must be new and comes last."""
        with self._staging() as partial:
            self.filesystem.create_dir(partial)
            self._copy_permissions(partial)
            yield partial
            self._sync(partial)
            if self.kind(marker) != fs.FileType.NotFound:
                raise AlreadyExistsError(
                    f"another export added to {self.path} meanwhile; try again"
                )
            self._move_in(partial, marker)

    def _swap(self, partial: str, replaced: str) -> None:
        try:
            with suppress(FileNotFoundError):
                os.rename(self.path, replaced)
            os.rename(partial, self.path)
        except BaseException:
            with suppress(FileNotFoundError):
                os.rename(replaced, self.path)
            raise

    def _move_in(self, partial: str, marker: str) -> None:
        targets: list[str] = []
        try:
            for name in sorted(self.names(partial), key=marker.__eq__):
                target = f"{self.path}/{name}"
                self.filesystem.create_dir(posixpath.dirname(target))
                if name == marker and self.is_local:
                    for directory in {self.path, *map(posixpath.dirname, targets)}:
                        files.sync(directory)
                targets.append(target)
                self.filesystem.move(f"{partial}/{name}", target)
        except BaseException:
            for target in reversed(targets):
                self._remove(target)
            raise

    @contextmanager
    def _staging(self) -> Iterator[str]:
        partial = posixpath.join(self._parent, f"{self._hidden_prefix}-{uuid.uuid4().hex}.partial")
        try:
            with files.explaining_full_disk(self.path):
                yield partial
            if self.is_local:
                files.sync(self._parent)
        finally:
            self._remove(partial)

    def _copy_permissions(self, partial: str) -> None:
        """What takes the place of something private stays private."""
        if self.is_local:
            with suppress(OSError):  # nothing is there yet, or the file system has no modes
                writable = os.stat(partial).st_mode & stat.S_IRWXU
                os.chmod(partial, stat.S_IMODE(os.stat(self.path).st_mode) | writable)

    def _sync(self, path: str) -> None:
        if self.is_local:
            (files.sync_tree if os.path.isdir(path) else files.sync)(Path(path))

    def _remove(self, path: str) -> None:
        with suppress(OSError):  # must not hide the error that led here
            info = self.filesystem.get_file_info(path)
            (self.filesystem.delete_file if info.is_file else self.filesystem.delete_dir)(path)


def _holds_buffer_data(path: Path) -> bool:
    is_chunk = path.name.startswith("c.") and path.with_name(metadata.NAME).exists()
    return is_chunk or path.name == metadata.NAME or any(path.rglob(metadata.NAME))
