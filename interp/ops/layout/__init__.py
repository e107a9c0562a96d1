"""Operators that reshape, cut, join and index tensors."""
