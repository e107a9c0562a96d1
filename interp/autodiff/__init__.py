"""Reverse mode, as a transform from a graph to an ordinary graph."""
