"""Seeded experiments that run through the real store and sampler."""
