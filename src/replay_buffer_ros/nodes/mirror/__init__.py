"""The learner's side of a mirror: fetching pieces, and sampling what has come."""
