"""Every error that the package raises on purpose. Each message names its cause."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class ReplayBufferError(Exception):
    """Base class: the command line prints these as one line."""


class InvalidInputError(ReplayBufferError, ValueError):
    """An argument, option, config or file is wrong. Nothing was changed."""


class NotFoundError(ReplayBufferError, FileNotFoundError):
    """There is no buffer, snapshot or file at the given place."""


class AlreadyExistsError(ReplayBufferError, FileExistsError):
    """Going on would overwrite something."""


class DamagedBufferError(ReplayBufferError):
    """Committed data is missing or fails its checksum. `repair` saves the rest."""


class WriterBusyError(ReplayBufferError):
    """Another writer holds the buffer."""


class DiskFullError(ReplayBufferError, OSError):
    """There is no room. Nothing was written, so the same call may be repeated."""


class NotReadyError(ReplayBufferError):
    """A batch cannot be drawn yet, but more steps would allow it."""


class RateLimitedError(NotReadyError):
    """The learner has had all the batches that `updates_per_step` allows."""


class ServiceTimeoutError(ReplayBufferError, TimeoutError):
    """The buffer node did not answer before the deadline."""


class MissingExtraError(ReplayBufferError, ModuleNotFoundError):
    """An optional package is not installed."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around imports: name the command that installs a missing package."""
    try:
        yield
    except ImportError as error:
        missing = (error.name or extra).partition(".")[0]
        raise MissingExtraError(
            f'this needs {missing}: run pip install ".[{extra}]" in a clone'
        ) from error


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest choice, or all of them."""
    known = sorted(choices)
    if nearest := get_close_matches(name, known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return printable(f"choose from: {', '.join(known)}") if known else "there are none"


def printable(text: str) -> str:
    """One line that cannot steer a terminal, whatever names from files or data it holds."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class UnusableError(Exception):
    """A message or step cannot be used. `reason` is what the drop is counted under."""

    def __init__(self, detail: str, reason: str = "bad message") -> None:
        super().__init__(detail)
        self.reason = reason
