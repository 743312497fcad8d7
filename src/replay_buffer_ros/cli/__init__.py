"""Argument parsing and printing for `replay-buffer`."""
