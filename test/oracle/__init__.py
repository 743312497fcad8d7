"""Generated robots whose messages say which step they belong to, and what must be stored."""
