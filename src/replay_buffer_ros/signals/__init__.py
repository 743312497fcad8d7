"""Turn a message into an array, a yes or no, or a label."""
