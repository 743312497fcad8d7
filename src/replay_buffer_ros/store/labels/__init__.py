"""Facts that are added to takes after they were recorded."""
