"""The config: its models, its loader, expressions and field paths."""
