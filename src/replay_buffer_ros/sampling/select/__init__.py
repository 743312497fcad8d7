"""Choose the transitions of a batch, from ids and priorities alone."""
