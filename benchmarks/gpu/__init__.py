"""Timings on a GPU, of models that are built on the spot with random weights."""
