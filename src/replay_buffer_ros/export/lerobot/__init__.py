"""Export to a LeRobot v3 dataset, without needing the lerobot package."""

from replay_buffer_ros.export.lerobot.writer import export_lerobot

__all__ = ["export_lerobot"]
