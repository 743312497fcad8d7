"""Write a buffer in the formats of other tools."""
