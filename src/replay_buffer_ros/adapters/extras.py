"""Say how to install an optional package that is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from replay_buffer_ros.errors import ReplayBufferError


class MissingExtraError(ReplayBufferError, ModuleNotFoundError):
    """An adapter's package is not installed."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or extra).partition(".")[0]
        raise MissingExtraError(
            f'this adapter needs {package}: run pip install ".[{extra}]" in a clone'
        ) from None
