"""Rows on disk: the log, its regions, commit, recovery and snapshots."""
