"""Thin adapters for PyTorch, Gymnasium and Stable-Baselines3. Each needs its extra."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replay_buffer_ros.adapters.dataset import ReplayDataset
    from replay_buffer_ros.adapters.gridworld import GridworldEnv
    from replay_buffer_ros.adapters.recording import RecordToBuffer
    from replay_buffer_ros.adapters.sb3 import DiskReplayBuffer

__all__ = ["DiskReplayBuffer", "GridworldEnv", "RecordToBuffer", "ReplayDataset"]

# Imported on first use, so that one adapter does not need the packages of the others.
_HOMES = {
    "DiskReplayBuffer": "sb3",
    "GridworldEnv": "gridworld",
    "RecordToBuffer": "recording",
    "ReplayDataset": "dataset",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
