"""Paddle's operators in the IR's, by family. Every module here registers its own."""
