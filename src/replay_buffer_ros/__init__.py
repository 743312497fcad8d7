"""A disk-backed replay buffer for ROS 2 robots that protects rare events."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replay_buffer_ros.nodes.client import ReplayClient as ReplayClient
    from replay_buffer_ros.sampling.sampler import Sampler
    from replay_buffer_ros.store.buffer import ReplayBuffer

__version__ = "0.1.0"
__all__ = ["ReplayBuffer", "Sampler"]  # not ReplayClient, or `import *` would need ROS

# Imported on first use, so that reading a buffer needs no ROS and `info` does not load Numba.
_HOMES = {
    "ReplayBuffer": "store.buffer",
    "ReplayClient": "nodes.client",
    "Sampler": "sampling.sampler",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
