"""Turn messages, live or from bags, into steps."""
