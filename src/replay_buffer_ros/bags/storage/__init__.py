"""The file formats of bags. Each gives its messages' stored order, which shows a clock's resets."""
