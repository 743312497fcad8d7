"""Save what is intact in a damaged buffer, a copy of a live one, or a snapshot, as a new buffer."""

from replay_buffer_ros.store.repair.rebuild import Repaired, repair

__all__ = ["Repaired", "repair"]
