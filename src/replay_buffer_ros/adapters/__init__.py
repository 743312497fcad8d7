"""Thin adapters for PyTorch, Gymnasium and Stable-Baselines3. Each needs its extra."""

from typing import TYPE_CHECKING

from replay_buffer_ros.lazy import lazy_names

if TYPE_CHECKING:
    from replay_buffer_ros.adapters.dataset import ReplayDataset
    from replay_buffer_ros.adapters.gridworld import GridworldEnv
    from replay_buffer_ros.adapters.recording import RecordToBuffer
    from replay_buffer_ros.adapters.sb3 import DiskReplayBuffer
    from replay_buffer_ros.adapters.tensors import tensor_batches

__all__ = ["DiskReplayBuffer", "GridworldEnv", "RecordToBuffer", "ReplayDataset", "tensor_batches"]

# Imported on first use, so that one adapter does not need the packages of the others.
__getattr__ = lazy_names(
    __name__,
    DiskReplayBuffer="sb3",
    GridworldEnv="gridworld",
    RecordToBuffer="recording",
    ReplayDataset="dataset",
    tensor_batches="tensors",
)
