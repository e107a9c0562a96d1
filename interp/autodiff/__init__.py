"""Reverse-mode automatic differentiation, as a transform from a graph to an ordinary graph."""
