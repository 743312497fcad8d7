"""Choose transitions, gather them and transform the batch."""
