"""What stands on disk: the schema, the root metadata, the layout and the journal."""
