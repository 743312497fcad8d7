"""Where an export goes. It is written under a hidden name, and gets its own only when whole."""

import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from replay_buffer_ros.errors import AlreadyExistsError, InvalidInputError, NotFoundError
from replay_buffer_ros.store import files, metadata
from replay_buffer_ros.store.buffer import PathLike, full_path

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


class Destination:
    """A local path, a `pyarrow.fs` URI, or a path in `filesystem`."""

    def __init__(
        self, out: PathLike, overwrite: bool = False, filesystem: fs.FileSystem | None = None
    ) -> None:
        path = os.fspath(out)
        if filesystem is None and _URI.match(path):
            try:
                filesystem, path = fs.FileSystem.from_uri(path)
            except (pa.ArrowException, ImportError, ValueError) as error:
                reason = str(error).splitlines()[0]
                raise InvalidInputError(f"cannot write to that URI: {reason}") from None
        self.filesystem = filesystem or fs.LocalFileSystem()
        self.is_local = isinstance(self.filesystem, fs.LocalFileSystem)
        # Resolved, so that a link's target is replaced rather than the link.
        self.path = str(full_path(path).resolve()) if self.is_local else path.rstrip("/")
        self.overwrite = overwrite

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
        if self.is_local and (
            Path(self.path).name == metadata.NAME or any(Path(self.path).rglob(metadata.NAME))
        ):
            raise AlreadyExistsError(f"replacing {self.path} would destroy a buffer")

    def require_local(self, what: str) -> None:
        if not self.is_local:
            raise InvalidInputError(f"{what} is written to a local directory, not to a URI")

    @contextmanager
    def new_file(self) -> Iterator[str]:
        with self._staging() as partial:
            yield partial
            self._sync(partial)
            self.check_file()  # again, because a long time may have passed
            self.filesystem.move(partial, self.path)

    @contextmanager
    def new_directory(self, marker: str) -> Iterator[str]:
        with self._staging() as partial, self._staging() as replaced:
            self.filesystem.create_dir(partial)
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
        parent = posixpath.dirname(self.path)
        if self.is_local and not os.path.isdir(parent):
            raise NotFoundError(f"the directory {parent} does not exist")
        partial = posixpath.join(parent, f".{uuid.uuid4().hex}.partial")
        try:
            with files.explaining_full_disk(self.path):
                yield partial
            if self.is_local:
                files.sync(parent)
        finally:
            self._remove(partial)

    def _sync(self, path: str) -> None:
        if self.is_local:
            (files.sync_tree if os.path.isdir(path) else files.sync)(Path(path))

    def _remove(self, path: str) -> None:
        with suppress(OSError):  # must not hide the error that led here
            info = self.filesystem.get_file_info(path)
            (self.filesystem.delete_file if info.is_file else self.filesystem.delete_dir)(path)
