"""Gathers, scatters and running sums."""
