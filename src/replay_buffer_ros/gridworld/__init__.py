"""Gridworlds that stand in for hardware, and a tabular learner for them."""
