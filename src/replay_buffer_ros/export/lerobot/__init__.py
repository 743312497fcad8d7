"""Export to a LeRobot v3 dataset, without needing the lerobot package."""

from replay_buffer_ros.export.lerobot.export import export_lerobot
from replay_buffer_ros.export.lerobot.pictures import depth_as_grey

__all__ = ["depth_as_grey", "export_lerobot"]
