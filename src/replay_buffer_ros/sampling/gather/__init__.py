"""Copy the chosen transitions from the mapped chunks into a batch."""
