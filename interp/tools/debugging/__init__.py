"""Debugging tools: tracing a NaN to its origin, and comparing two runs."""
