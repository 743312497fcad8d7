"""Let a client on the buffer node's host gather large batches from the mapped store itself."""

import socket
from collections.abc import Sequence
from pathlib import Path

from replay_buffer_ros.sampling.engine import Engine
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.select.selection import Draw
from replay_buffer_ros.store import BUFFER_SHIFT, ROW_MASK, ReplayBuffer

# Below this, sending the arrays costs about as much as checking the ids.
LARGE_BATCH_BYTES = 64 << 10


def identity(buffers: Sequence[ReplayBuffer]) -> str:
    """Equal in two processes only if they see the very same directories, not copies."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    host = boot.read_text().strip() if boot.exists() else socket.gethostname()
    places = [(buffer.id, buffer.path.stat()) for buffer in buffers]
    return " ".join([host, *(f"{name}:{at.st_dev}:{at.st_ino}" for name, at in places)])


class LocalAccess:
    def __init__(self, paths: Sequence[str], options: Options) -> None:
        buffers = [ReplayBuffer.open(path) for path in paths]
        self.identity = identity(buffers)
        self._engine = Engine(buffers, options, None)

    def gather(self, reply: Batch) -> Batch | None:
        """Complete a reply of ids, or return None if one was evicted in the meantime."""
        ids, sources = reply.pop("id"), self._engine.sources
        self._engine.refresh()
        for number, source in enumerate(sources):
            mine = ids if len(sources) == 1 else ids[ids >> BUFFER_SHIFT == number]
            rows = mine & ROW_MASK
            if not (source.transitions.runs.contains(rows) & (source.ids(rows) == mine)).all():
                return None
        selection = Draw(ids, reply.pop("weight"), reply.pop("seed").item())
        return self._engine.gatherer.gather(selection) | reply
