"""Windows, hindsight and normalisation."""
