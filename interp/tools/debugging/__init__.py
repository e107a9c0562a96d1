"""Looking inside a model: stepping, cutting, following a NaN, and comparing two runs."""
