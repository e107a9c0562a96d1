"""Paddle's operators that have shape rules of their own."""
