"""The buffer node: its subscriptions, controls and status."""
