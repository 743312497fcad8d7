"""Paths as users give them."""

import os
from pathlib import Path

from replay_buffer_ros.errors import InvalidInputError

type PathLike = str | os.PathLike[str]

DEFAULT_PATH = "replay_buffer.zarr"


def full_path(path: PathLike) -> Path:
    if not os.fspath(path):
        raise InvalidInputError("the path is empty")
    try:
        return Path(path).expanduser().absolute()
    except RuntimeError:
        raise InvalidInputError(f"there is no home directory {Path(path).parts[0]}") from None
