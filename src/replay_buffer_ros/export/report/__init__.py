"""One self-contained HTML page about a buffer."""

from replay_buffer_ros.export.report.page import write_report

__all__ = ["write_report"]
