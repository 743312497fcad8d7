"""Export to an MCAP file of ordinary ROS 2 messages, without needing ROS."""

from replay_buffer_ros.export.mcap.writer import export_mcap

__all__ = ["export_mcap"]
