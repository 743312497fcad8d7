"""Zarr arrays, read and written through their mapped chunk files."""
