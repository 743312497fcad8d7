"""Copy a buffer's log, piece by piece, into another buffer with the same ids."""
