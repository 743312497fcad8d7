"""Put steps into a buffer, and count what was kept and dropped."""
