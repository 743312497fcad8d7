"""Observations that are decoded or resized on their way into a batch."""
