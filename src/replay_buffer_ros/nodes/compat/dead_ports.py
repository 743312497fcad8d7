"""Keep a new node off the Fast DDS shared-memory ports that killed processes left.

A node that takes such a port over gets a new segment under the old name, while its peers go on
writing to the old one. They notice within seconds, or never if the kill fell between two
messages: then the node is matched but deaf. Fast DDS passes over a port whose lock file is held.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SHARED_MEMORY = Path("/dev/shm")
_LOCK_FILES = "fast*_port*_el"  # `fastrtps` on Jazzy, then `fastdds`
# A peer that notices removes the port. Those with no peer stay, and Fast DDS tries only 100.
_MOST_AVOIDED = 32


@contextmanager
def avoiding_dead_ports() -> Iterator[None]:
    with ExitStack() as opened:
        dead = []
        for path in _SHARED_MEMORY.glob(_LOCK_FILES):
            with suppress(OSError):  # its process lives, or the port has been removed
                lock = opened.enter_context(path.open("rb"))
                segment = path.with_name(path.name.removesuffix("_el")).stat()
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)  # nodes may start together
                dead.append((segment.st_mtime, lock))
        for _, lock in sorted(dead, key=lambda each: -each[0])[_MOST_AVOIDED:]:
            lock.close()
        yield
