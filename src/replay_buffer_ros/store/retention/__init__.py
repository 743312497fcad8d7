"""Which rows are kept, and for how long."""
