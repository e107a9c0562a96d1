"""The shape-inference stage."""
